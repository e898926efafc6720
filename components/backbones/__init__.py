"""Pretrained networks, by name."""
