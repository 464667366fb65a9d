import pytest

from policy.network import Network


@pytest.fixture(params=[4, 6], ids=["inet", "inet6"])
def net(lab, request):
    return Network(lab, request.param)


@pytest.fixture
def rules(net):
    return net.router.rules


@pytest.fixture
def routes(net):
    return net.router.routes
