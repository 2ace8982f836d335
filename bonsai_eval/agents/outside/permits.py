"""Moved to hook.py. This file goes once its importer has switched."""

from bonsai_eval.agents.outside.hook import PermissionHook as Permits

__all__ = ["Permits"]
