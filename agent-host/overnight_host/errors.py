from overnight_contract.protocol import Failure


class RunFailed(Exception):
    """Ends a run with a result. The message names the cause and, where a person must act, the fix."""

    def __init__(self, failure: Failure, message: str, output: str | None = None) -> None:
        super().__init__(message)
        self.failure = failure
        self.output = output


class HostUnusable(Exception):
    """This machine can't work runs. The message names the fix."""
