"""A module's scenarios share a bed, for as long as each passes and can be taken back."""

import pytest

from linux.bed import Bed
from linux.network import V4, V6


@pytest.fixture(params=[V4, V6], ids=["inet", "inet6"])
def ip(request):
    return request.param


@pytest.fixture(scope="module")
def spare_beds():
    beds = []
    yield beds
    for bed in beds:
        _close(bed)


@pytest.fixture
def bed(spare_beds, request):
    bed, failures = spare_beds.pop() if spare_beds else Bed(), request.session.testsfailed
    yield bed
    try:
        print(bed.routelet.router.status().warnings, bed.routelet.router.stats().drops, sep="\n")
        if request.session.testsfailed == failures and bed.restore():
            spare_beds.append(bed)
    finally:
        if not spare_beds:
            _close(bed)


def _close(bed):
    with bed:
        assert bed.routelet.daemon.stop() == 0, bed.routelet.daemon.log()
