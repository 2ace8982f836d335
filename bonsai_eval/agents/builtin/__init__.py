"""The built-in agent: its loop, and the context that it keeps."""
