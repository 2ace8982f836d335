"""What `bonsai eval doctor` looks at."""
