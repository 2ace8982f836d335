"""Which shell commands each autonomy level lets run. Policy, not a security boundary."""
