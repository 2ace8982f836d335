"""The public Python API. Import its names from `bonsai_eval` itself."""
