"""sFlow's settings as a kind of object. A router has at most one."""

from routelet.model import Sflow
from routelet.model._kind import Kind


def _line(sflow: Sflow) -> str:
    """In the words of `sflow set`."""
    settings = sflow._complete()
    words = [f"collector {each}" for each in settings.pop("collectors")]
    words += [f"{key.replace('_', '-')} {value}" for key, value in settings.items() if value is not None]
    return " ".join(words)


KINDS = {"sflow": Kind(Sflow, "sFlow", lambda _: None, section="single", line=_line)}
