_MAY_DIFFER = {"run_id", "provenance", "output_dir", "worktree_path", "duration_ms"}


def comparable(value):
    """A report without the fields in which two mock runs may differ."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if key not in _MAY_DIFFER}
    return [comparable(item) for item in value] if isinstance(value, list) else value
