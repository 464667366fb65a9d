import pytest

from support.families import FAMILIES
from support.programs import BUILD


@pytest.fixture(params=FAMILIES, ids=lambda family: family.name)
def ip(request):
    return request.param


@pytest.fixture
def spoil(monkeypatch, tmp_path):
    """Puts opencl_shim.c before OpenCL, and gives the function that starts one of its faults."""
    monkeypatch.setenv("ROUTELET_OPENCL", str(BUILD / "tests/gpu/opencl_shim.so"))
    monkeypatch.setenv("OPENCL_FAULTS", str(tmp_path))
    return lambda fault: (tmp_path / fault).touch()
