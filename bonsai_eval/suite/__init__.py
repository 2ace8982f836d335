"""Suite files: their model, loading and validation."""
