"""`bonsai eval prove`: auditing a suite's graders with cheats that they must catch. Start at `audit.py`."""
