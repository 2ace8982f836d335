"""Real models, reached through their makers' SDKs."""
