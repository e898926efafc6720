"""One training run: its fingerprint, inputs, worker, checkpoints and stored results."""
