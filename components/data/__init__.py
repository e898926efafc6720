"""Folders to scenes, scenes to shards, shards to batches."""
