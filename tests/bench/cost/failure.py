"""What ends a run early."""


class Failure(Exception):
    """The figures of this run could not be trusted."""
