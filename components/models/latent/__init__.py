"""Models with a latent vector: auto-encoders, GANs and their mixtures."""
