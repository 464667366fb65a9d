import pytest

from support.line import Line


@pytest.fixture
def line(lab):
    return Line(lab).warm()
