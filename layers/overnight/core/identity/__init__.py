"""Who people are and what roles they have; API tokens; and the signed tokens of runs."""
