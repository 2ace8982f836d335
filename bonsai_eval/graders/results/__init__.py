"""Reading which tests passed from what a test runner reports."""
