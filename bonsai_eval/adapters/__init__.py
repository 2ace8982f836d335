"""Other harnesses and benchmarks."""
