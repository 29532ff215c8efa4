"""Locates where a user's shader generates or suppresses a NaN or Inf, by instrumenting it with probes."""
