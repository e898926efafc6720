"""tandem: two directions that teach each other, from pairs and unpaired images together."""
