"""A test runner for coding agents."""
