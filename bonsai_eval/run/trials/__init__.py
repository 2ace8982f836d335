"""One trial: fork, act, freeze, grade."""
