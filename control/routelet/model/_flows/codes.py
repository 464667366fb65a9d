"""OpenFlow's errors, as the `code` of an ordinary refusal."""

from enum import Enum

from routelet.model._errors import (
    ExistsError,
    InUseError,
    InvalidError,
    LimitError,
    NotFoundError,
    RouterError,
)


class Code(Enum):
    """Each value is an error's type and its code."""

    # BAD_REQUEST
    BAD_PORT = 1, 11
    BAD_PACKET = 1, 12

    # BAD_ACTION
    BAD_ACTION_TYPE = 2, 0
    BAD_OUT_PORT = 2, 4
    BAD_ARGUMENT = 2, 5
    TOO_MANY_ACTIONS = 2, 7
    BAD_QUEUE = 2, 8
    BAD_OUT_GROUP = 2, 9
    MATCH_INCONSISTENT = 2, 10
    BAD_SET_TYPE = 2, 13
    BAD_SET_ARGUMENT = 2, 15

    # BAD_INSTRUCTION
    BAD_GOTO = 3, 2

    # BAD_MATCH
    BAD_WILDCARDS = 4, 5
    BAD_FIELD = 4, 6
    BAD_VALUE = 4, 7
    BAD_MASK = 4, 8
    BAD_PREREQ = 4, 9
    DUP_FIELD = 4, 10

    # FLOW_MOD_FAILED
    TABLE_FULL = 5, 1
    BAD_TABLE_ID = 5, 2
    OVERLAP = 5, 3
    BAD_FLAGS = 5, 7

    # GROUP_MOD_FAILED
    GROUP_EXISTS = 6, 0
    INVALID_GROUP = 6, 1
    OUT_OF_GROUPS = 6, 3
    OUT_OF_BUCKETS = 6, 4
    LOOP = 6, 7
    UNKNOWN_GROUP = 6, 8
    CHAINED_GROUP = 6, 9
    BAD_GROUP_TYPE = 6, 10
    BAD_WATCH = 6, 13

    # PORT_MOD_FAILED
    UNKNOWN_PORT = 7, 0
    BAD_CONFIG = 7, 2

    # METER_MOD_FAILED
    METER_EXISTS = 12, 1
    INVALID_METER = 12, 2
    UNKNOWN_METER = 12, 3
    BAD_METER_FLAGS = 12, 5
    BAD_RATE = 12, 6
    BAD_BURST = 12, 7
    BAD_BAND = 12, 8
    BAD_BAND_VALUE = 12, 9
    OUT_OF_METERS = 12, 10
    OUT_OF_BANDS = 12, 11

    def refusal(self, message: str, field: str | None = None) -> RouterError:
        error = _CLASSES.get(self, InvalidError)(message, field)
        error.code = self
        return error


_CLASSES: dict[Code, type[RouterError]] = {
    **dict.fromkeys((Code.OVERLAP, Code.GROUP_EXISTS, Code.METER_EXISTS), ExistsError),
    **dict.fromkeys((Code.BAD_OUT_GROUP, Code.UNKNOWN_GROUP, Code.UNKNOWN_METER), NotFoundError),
    **dict.fromkeys((Code.TABLE_FULL, Code.OUT_OF_GROUPS, Code.OUT_OF_METERS), LimitError),
    Code.CHAINED_GROUP: InUseError,
}
