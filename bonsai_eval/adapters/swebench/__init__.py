"""SWE-bench: its instances as requests, and its results as a run."""
