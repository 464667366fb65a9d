"""The `gpu` lookup engine."""
