from bonsai_eval.workspace.sandbox.layout import Layout, Mount, Place

__all__ = ["Layout", "Mount", "Place"]
