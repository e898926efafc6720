"""The metrics. `table` lists them all, and `metric` defines what a row of it holds."""
