"""Reading users' TOML and explaining its mistakes; writing files for them."""
