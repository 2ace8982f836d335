"""Serving a trial's model to an outside agent, over HTTP and through the meter."""
