"""Reading back who did what, and taking all of an organization's data out."""
