"""The built-in agent as a Harbor agent. It runs in Harbor's process, and only its commands go inside."""
