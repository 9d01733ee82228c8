"""Decides which ready tickets start."""
