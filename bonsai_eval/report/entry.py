"""Moved to run_json.py. This file goes once its importers have switched."""

from bonsai_eval.report.run_json import trial_entry, usage

__all__ = ["trial_entry", "usage"]
