"""What a run will do, resolved and checked before it starts."""
