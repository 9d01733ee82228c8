"""Attempts at a stage, held by a host under a lease."""
