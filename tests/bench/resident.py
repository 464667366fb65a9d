"""A process's memory, as the kernel reports it."""

import re
from pathlib import Path


def status(field, pid="self"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def mebibytes(pid="self", field="VmRSS"):
    return status(field, pid) / 1024
