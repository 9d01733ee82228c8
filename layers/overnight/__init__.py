"""Overnight's control plane."""
