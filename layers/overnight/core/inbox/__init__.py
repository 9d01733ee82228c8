"""What waits for a person, most blocking first."""
