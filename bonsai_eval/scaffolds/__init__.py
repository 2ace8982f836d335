"""What `bonsai eval init` writes."""
