"""Scripts that run beside an outside agent, in its sandbox. They import nothing of ours."""
