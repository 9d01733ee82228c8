"""The stages that a ticket goes through."""
