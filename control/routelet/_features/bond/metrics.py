"""The metrics of bonds' members."""

from collections.abc import Iterator

from prometheus_client import Metric

from routelet._daemon.metrics.family import Scrape, family
from routelet.model._report import MEMBER_STATES


def _collect(scrape: Scrape) -> Iterator[Metric]:
    members = scrape.stats.members.items()
    states = ((m.master, name, state, m.state == state) for name, m in members for state in MEMBER_STATES)
    yield family(
        "member_state", "1 for the state that a bond's member is in", "master interface state", states
    )
    failures = ((m.master, name, m.failures) for name, m in members)
    yield family("member_failures_total", "Times that it stopped being active", "master interface", failures)
    lacpdus = (
        (m.master, name, way, count)
        for name, m in members
        for way, count in (("rx", m.lacpdus_received), ("tx", m.lacpdus_sent))
    )
    yield family("member_lacpdus_total", "LACP's frames", "master interface direction", lacpdus)


METRICS = {"bond": _collect}
