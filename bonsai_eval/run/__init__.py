"""Planning a run, running its trials and finishing it."""
