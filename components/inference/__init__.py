"""The saved model, and the one path that runs it."""
