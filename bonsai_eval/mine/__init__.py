"""Writing a suite from the fixes in a repository's history, or from a file of SWE-bench instances."""
