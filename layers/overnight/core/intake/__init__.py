"""Turns task files into tickets."""
