"""Runs: `options`, then `planning`, `staging`, `scheduling` and `trials`, driven by `session`."""
