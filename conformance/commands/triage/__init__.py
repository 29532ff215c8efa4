"""`nanproof triage`: turns one failing case into a bug report."""
