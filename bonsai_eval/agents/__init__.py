"""What acts on a workspace through a provider."""
