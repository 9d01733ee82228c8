"""Prices, ceilings and the ledger of model calls."""
