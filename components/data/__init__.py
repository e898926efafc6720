"""The data path: find the scenes in folders, write them to shards, and load batches from the shards."""
