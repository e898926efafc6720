"""Storage, locks, and writing files without replacing the user's."""
