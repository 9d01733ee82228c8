"""Provider and git secrets, encrypted at rest."""
