"""Tickets and their dependencies."""
