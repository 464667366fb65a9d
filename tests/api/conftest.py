import pytest

from routelet import Dataplane, Router
from routelet._engine import Engine


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    config = tmp_path_factory.mktemp("api") / "routelet.toml"
    config.write_text("version = 1\n")
    with Router.start(config) as router:
        yield router


@pytest.fixture(params=["in process", "over the socket"])
def r(request):
    """A router with the interfaces lan and wan, both with carrier."""
    local = request.param == "in process"
    router = Router(Engine(Dataplane())) if local else request.getfixturevalue("daemon")
    with router.transaction() as tx:
        tx.interfaces.add("lan", port="vdev:net_null1,no-rx=1", addresses=["10.0.1.1/24", "2001:db8:1::1/64"])
        tx.interfaces.add("wan", port="vdev:net_null2,no-rx=1", addresses=["10.0.2.1/24"])
    yield router
    with router.transaction() as tx:
        tx.routes.flush(table="all")
        for collection in (tx.rules, tx.interfaces, tx.addresses, tx.vrfs, tx.tables):
            collection.flush()
    if local:
        router.close()
