"""The three wire formats as pure translations, with no SDK and no I/O."""
