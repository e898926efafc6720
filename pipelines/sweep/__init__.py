"""A sweep's decisions: which trials to train over λs, pair counts and seeds, and which of them win."""
