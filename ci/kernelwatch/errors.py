"""The one error that the command line turns into a message and exit status 2."""


class UserError(Exception):
    """The job cannot be done, for a cause that the user can mend."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}")
        self.cause = cause
        self.remedy = remedy
