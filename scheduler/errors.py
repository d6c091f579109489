"""The package's exception type."""


class WorkerError(Exception):
    """A worker process or a Ray job timed out, died or could not be started."""
