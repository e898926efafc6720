"""Generators, critics and frozen pretrained networks."""
