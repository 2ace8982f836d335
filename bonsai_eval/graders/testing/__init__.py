"""How the `test-pass` grader runs a project's tests and decides that they passed. Start at `verdict.py`."""
