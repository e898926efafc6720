"""The models. To add one, write its file and give it a line in `table.py`."""
