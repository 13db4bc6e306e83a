"""Speed and accuracy figures. Run one with `python -m benchmarks.NAME`."""
