"""The output formats: terminal, HTML, Markdown and JUnit XML."""
