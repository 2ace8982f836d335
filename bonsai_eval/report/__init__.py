"""What a run tells its readers."""
