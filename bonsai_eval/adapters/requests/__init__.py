"""`adapter run`: a file of benchmark requests becomes a suite and a run."""
