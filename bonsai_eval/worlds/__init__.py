"""Simulated worlds: state on the host, which an agent reaches only through typed operations."""
