class CommandError(Exception):
    """A failure that the user can mend, reported as one message with no traceback."""
