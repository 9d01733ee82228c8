"""The metering proxy between sessions and model providers."""
