"""The pytest plugin. No other package imports pytest."""
