"""Moved to rows.py."""

from bonsai_eval.store.rows import usage_turns

__all__ = ["usage_turns"]
