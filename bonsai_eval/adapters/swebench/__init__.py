"""SWE-bench: its instances as requests, workspaces as patches, and its results as a run."""
