"""Reading the TOML files that users write, and explaining their mistakes."""
