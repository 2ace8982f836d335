"""Runs in a browser: one page, whose data is either built into it or served on loopback."""
