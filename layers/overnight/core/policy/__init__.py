"""What a ticket may do and spend, given its project."""
