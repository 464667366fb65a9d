"""A process's memory and CPU time, as the kernel reports them."""

import os
import re
from pathlib import Path


def status(field, pid="self"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def mebibytes(pid="self", field="VmRSS"):
    return status(field, pid) / 1024


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
