"""Models that translate between two modalities."""
