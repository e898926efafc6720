"""The command line and the stages, and everything that uses Ray, DVC or MLflow."""
