"""A benchmark's versioned requests, and what is kept of each."""
