"""Cold, whole-process timings. Run each as `python -m benchmarks.NAME` from a checkout."""
