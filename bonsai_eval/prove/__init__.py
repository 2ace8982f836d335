"""Auditing a suite's graders, with cheats that they must catch."""
