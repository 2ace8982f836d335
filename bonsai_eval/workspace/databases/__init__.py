"""SQLite databases in a worktree: building, querying and comparing them."""
