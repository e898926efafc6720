"""The `sweep` stage: many trials over λs, pair counts and seeds."""
