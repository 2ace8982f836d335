"""Moved to views.py. This file goes once its importer has switched."""

from bonsai_eval.report.viewer.views import run_data

__all__ = ["run_data"]
