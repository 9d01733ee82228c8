"""People's API tokens and the signed tokens of runs."""
