"""One training run: its fingerprint, inputs, checkpoints and results."""
