"""Where commands run: bubblewrap, a container, or the host itself."""
