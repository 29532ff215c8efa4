"""Predicts failures on other devices by running a user's shader instrumented with those devices' models."""
