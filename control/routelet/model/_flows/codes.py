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

    # HELLO_FAILED
    INCOMPATIBLE = 0, 0

    # BAD_REQUEST
    BAD_VERSION = 1, 0
    BAD_TYPE = 1, 1
    BAD_MULTIPART = 1, 2
    BAD_EXPERIMENTER = 1, 3
    EPERM = 1, 5
    BAD_LEN = 1, 6
    BUFFER_UNKNOWN = 1, 8
    BAD_REQUEST_TABLE = 1, 9
    IS_SLAVE = 1, 10
    BAD_PORT = 1, 11
    BAD_PACKET = 1, 12
    MULTIPART_BUFFER_OVERFLOW = 1, 13

    # BAD_ACTION
    BAD_ACTION_TYPE = 2, 0
    BAD_ACTION_LEN = 2, 1
    BAD_ACTION_EXPERIMENTER = 2, 2
    BAD_OUT_PORT = 2, 4
    BAD_ARGUMENT = 2, 5
    TOO_MANY_ACTIONS = 2, 7
    BAD_QUEUE = 2, 8
    BAD_OUT_GROUP = 2, 9
    MATCH_INCONSISTENT = 2, 10
    BAD_SET_TYPE = 2, 13
    BAD_SET_LEN = 2, 14
    BAD_SET_ARGUMENT = 2, 15

    # BAD_INSTRUCTION
    UNKNOWN_INST = 3, 0
    UNSUP_INST = 3, 1
    BAD_GOTO = 3, 2
    BAD_INSTRUCTION_EXPERIMENTER = 3, 5
    BAD_INSTRUCTION_LEN = 3, 7

    # BAD_MATCH
    BAD_MATCH_TYPE = 4, 0
    BAD_MATCH_LEN = 4, 1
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
    BAD_FLOW_COMMAND = 5, 6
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
    BAD_GROUP_COMMAND = 6, 11
    BAD_BUCKET = 6, 12
    BAD_WATCH = 6, 13

    # PORT_MOD_FAILED
    UNKNOWN_PORT = 7, 0
    BAD_HW_ADDR = 7, 1
    BAD_CONFIG = 7, 2
    BAD_ADVERTISE = 7, 3

    # TABLE_MOD_FAILED
    BAD_TABLE_MOD_TABLE = 8, 0
    BAD_TABLE_CONFIG = 8, 1

    # QUEUE_OP_FAILED
    BAD_QUEUE_PORT = 9, 0
    BAD_QUEUE_ID = 9, 1

    # SWITCH_CONFIG_FAILED
    BAD_CONFIG_FLAGS = 10, 0

    # ROLE_REQUEST_FAILED
    STALE = 11, 0
    BAD_ROLE = 11, 2

    # METER_MOD_FAILED
    METER_EXISTS = 12, 1
    INVALID_METER = 12, 2
    UNKNOWN_METER = 12, 3
    BAD_METER_COMMAND = 12, 4
    BAD_METER_FLAGS = 12, 5
    BAD_RATE = 12, 6
    BAD_BURST = 12, 7
    BAD_BAND = 12, 8
    BAD_BAND_VALUE = 12, 9
    OUT_OF_METERS = 12, 10
    OUT_OF_BANDS = 12, 11

    # TABLE_FEATURES_FAILED
    BAD_FEATURES_TABLE = 13, 0
    BAD_FEATURES_TYPE = 13, 2
    BAD_FEATURES_LEN = 13, 3
    BAD_FEATURES_ARGUMENT = 13, 4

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
