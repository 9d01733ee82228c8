"""Building blocks with no knowledge of the domain."""
