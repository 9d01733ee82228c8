"""The overnight command."""
