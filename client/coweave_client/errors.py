"""What the SDK raises."""


class CoweaveError(Exception):
    """`code` is stable, for programs. `field` is the spec field or reading option at fault, if one is."""

    def __init__(self, message: str, code: str = "error", field: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.field = field


class Unreachable(CoweaveError):
    """No answer came from the service."""


class ApiError(CoweaveError):
    """The service refused a call. `problem` is its whole answer."""

    status: int
    problem: dict[str, object]
    #: The seconds after which the service asks for another try.
    retry_after: int = 0


class Failed(CoweaveError):
    """A file could not be read, or a job failed or was cancelled. `id` names the data set or job."""

    id: str
