from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from routelet import Router
from routelet._engine.engine import Engine
from routelet.config import Dataplane
from routelet.lab import Lab
from support.api import serving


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


@pytest.fixture(params=["virtual time", "real time", "over the socket"])
def net(request):
    """The uplinks wan1 and wan2 of `r` both lead to `far`, which has 203.0.113.1 and 2001:db8:f::1."""
    with Lab(clock="virtual" if request.param == "virtual time" else "real") as lab, ExitStack() as stack:
        r, far = lab.router("r"), lab.router("far")
        wan1, wan2 = (
            lab.link(
                *(
                    node.at(f"wan{n}", f"10.0.{n}.{i}/24", f"2001:db8:{n}::{i}/64")
                    for i, node in [(1, r), (2, far)]
                )
            )
            for n in (1, 2)
        )
        far.interfaces.add("service", addresses=["203.0.113.1/32", "2001:db8:f::1/128"])
        for n in (1, 2):
            r.routes.add("default", via=f"10.0.{n}.2", metric=n)
            r.routes.add("default", via=f"2001:db8:{n}::2", metric=n)
        if request.param == "over the socket":
            r = stack.enter_context(Router.connect(stack.enter_context(serving(r._backend))))
        yield SimpleNamespace(lab=lab, r=r, far=far, wan1=wan1, wan2=wan2)
