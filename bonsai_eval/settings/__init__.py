"""Saved settings, and the choice of a live model."""
