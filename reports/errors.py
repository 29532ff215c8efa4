class ReportError(Exception):
    """An unusable report, baseline or directory. The message gives the cause and the fix."""
