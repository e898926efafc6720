"""The stages and commands, and the Ray and MLflow glue."""
