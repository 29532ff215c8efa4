"""Op invocations, and the cases that compile them to jobs."""
