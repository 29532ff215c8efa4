"""Fixtures, sample data and utilities that the tests share."""
