"""Graphics drivers, each of which runs in a separate worker process."""
