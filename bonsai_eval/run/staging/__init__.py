"""Preparing a plan's starting states and agents, and taking their digests."""
