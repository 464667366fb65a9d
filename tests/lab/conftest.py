import pytest

from routelet.lab import Lab
from support.families import FAMILIES


@pytest.fixture(params=FAMILIES, ids=lambda family: family.name)
def ip(request):
    return request.param


@pytest.fixture(params=["virtual", "real"])
def either_lab(request):
    with Lab(clock=request.param) as lab:
        yield lab
