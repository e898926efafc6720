"""Everything that computes. Nothing here imports Ray, DVC, MLflow or `pipelines`."""
