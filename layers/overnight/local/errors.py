class StartupError(Exception):
    """Local mode can't start. The message names the cause and the fix."""
