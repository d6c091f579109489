class TrainingError(Exception):
    """An encoder or a device is unavailable. The message is one line, suitable for display to the user."""
