"""Input values, scenarios and chains for the ops."""
