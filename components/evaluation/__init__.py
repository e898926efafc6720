"""Scores and image grids of a trained model."""
