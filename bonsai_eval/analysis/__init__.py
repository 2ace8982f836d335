"""Statistics, baselines and comparisons."""
