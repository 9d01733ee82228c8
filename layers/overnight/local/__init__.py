"""Overnight on one machine."""
