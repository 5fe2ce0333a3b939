"""Defines the ways in which a mock declines to answer."""

from typing import Any

Json = dict[str, Any]


class Refusal(Exception):
    """An error with which a mock refuses a faulty request."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param


class Failure(Refusal):
    """An error that a test asked for, which says nothing against the request."""


class Overflow(Exception):
    """Says that the prompt does not fit the model, which each API reports in its own way."""


def require(
    condition: object, message: str, status: int = 400, code: str | None = None, param: str | None = None
) -> None:
    """Refuses the request unless the condition holds."""
    if not condition:
        raise Refusal(status, message, code, param)
