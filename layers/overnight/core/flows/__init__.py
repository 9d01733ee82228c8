"""A ticket's passage through its pipeline."""
