"""Folders of Harbor tasks, read as suites."""
