"""Pretrained networks, by name. `weights` has their table, and `timm_networks` alone imports timm."""
