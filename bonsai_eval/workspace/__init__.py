"""A private fork of a task's starting state, which runs commands and freezes into a change set."""
