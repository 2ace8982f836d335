"""Recording a live trial, and playing it back."""
