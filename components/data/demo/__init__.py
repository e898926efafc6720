"""Street scenes that the project renders itself, each with a photo, labels and depth."""
