"""`params.yaml` and the workspace around it."""
