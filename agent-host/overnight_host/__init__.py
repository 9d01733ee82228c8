"""The steward: works runs on one host."""
