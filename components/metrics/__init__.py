"""The metrics, and the table that describes them."""
