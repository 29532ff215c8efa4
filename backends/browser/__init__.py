"""The Chromium driver, and the web pages that run jobs."""
