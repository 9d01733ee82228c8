"""Pools and the hosts that serve them."""
