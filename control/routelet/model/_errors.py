"""The errors that routelet raises. Each names the field at fault, where there is one."""

from enum import Enum
from typing import Self


class RouterError(Exception):
    """The base of every error that routelet raises.

    `field` is the keyword at fault. `index` is the position of the refused change in its
    transaction, or of the refused value in a `sync`. `item` is that value's position in its change.
    """

    code: Enum | None = None  # what OpenFlow calls it, inside the router

    def __init__(
        self, message: str, field: str | None = None, index: int | None = None, item: int | None = None
    ) -> None:
        super().__init__(message, field, index, item)
        self.message = message
        self.field = field
        self.index = index
        self.item = item

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message

    def _at(self, index: int | None) -> Self:
        return self._like(self.field, index, self.index)

    def _under(self, path: str) -> Self:
        """The same error, with its field seen from the value that contains it."""
        return self._like(f"{path}.{self.field}" if self.field else path, self.index)

    def _like(self, field: str | None, index: int | None, item: int | None = None) -> Self:
        error = type(self)(self.message, field, index, item)
        error.code = self.code
        return error


class InvalidError(RouterError, ValueError):
    """A value is malformed, or contradicts another."""


class NotFoundError(RouterError, LookupError):
    """The object that was named does not exist."""


class ExistsError(RouterError):
    """The object exists already."""


class InUseError(RouterError):
    """Other objects depend on the one that would change."""


class LimitError(RouterError):
    """The change needs more than a limit, or the machine's memory, allows."""


class MachineError(RouterError):
    """The machine lacks something: a device, a driver, huge pages or a privilege."""


class ConfigError(RouterError):
    """A file cannot be used. The message gives its name and, where there is one, the line."""


class TimedOutError(RouterError, TimeoutError):
    """What was waited for did not happen."""


class UnreachableError(RouterError):
    """The router does not answer, or has been closed."""
