"""Graders, which turn a trial's evidence into passed, failed or inconclusive. Start at `base.py`."""
