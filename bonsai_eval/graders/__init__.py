"""Evidence in; passed, failed or inconclusive out."""
