"""Models behind one protocol and one meter."""
