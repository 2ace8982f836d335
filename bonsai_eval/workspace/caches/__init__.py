"""Warm toolchains: what a starting state needs of compiled code and downloaded packages."""
