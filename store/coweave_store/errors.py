"""What the store turns down."""


class Refused(Exception):
    """A change that cannot be made. `code` is stable, and the message names the way out."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
