"""The thread that keeps the twins, run in this process so that a test can choose when commits come."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from routelet import Router, config
from routelet._daemon.kernel import Kernel, links
from routelet._daemon.kernel.addresses import Addresses
from routelet._daemon.kernel.namespace import Namespace
from routelet._daemon.kernel.routes import Routes
from routelet._engine.engine import Engine
from routelet._testbed import wait_until
from support.twins import addresses, becomes, exported_routes, link

pytestmark = pytest.mark.root


@pytest.fixture
def box(testbed):
    return testbed.namespace("r")


@pytest.fixture
def engine():
    with closing(Engine(config.Config().dataplane, virtual=True)) as engine:
        yield engine


@pytest.fixture
def kernel(engine, box):
    with closing(Kernel(engine, config.Kernel(twins=True, netns=box.name))) as kernel:
        yield kernel


@pytest.mark.parametrize("kind", ["routes", "rules"])
def test_a_table_may_be_deleted_while_what_names_it_is_being_read(engine, kernel, box, monkeypatch, kind):
    router = Router(engine)
    router.tables.add("isp", id=200)
    router.routes.add("198.18.0.0/15", type="blackhole", table="isp")
    router.rules.add(priority=100, table="isp")

    def delete():
        with router.transaction() as tx:
            tx.routes.flush(table="isp")
            tx.rules.flush()
            tx.tables.delete("isp")

    deleter = threading.Thread(target=delete)
    method = "exports" if kind == "routes" else "select"
    read = getattr(engine, method)

    def read_then_delete(*arguments):
        found = read(*arguments)
        if not deleter.ident and (kind == "routes" or arguments[0] == "rules"):
            deleter.start()
            deleter.join(0.2)  # in vain, while the reader rightly holds the lock
        return found

    monkeypatch.setattr(engine, method, read_then_delete)
    kernel.start()
    deleter.join()
    becomes(lambda: (exported_routes(box), box.ip("rule show pref 100"), kernel.warnings()), (set(), "", ()))


@pytest.mark.parametrize("step", ["_wait", "_routes"])
def test_a_bug_is_reported_and_outlived(engine, kernel, box, monkeypatch, caplog, step):
    kernel.start()
    with monkeypatch.context() as patch:
        patch.setattr(kernel, step, lambda _: {}["oops"])
        Router(engine).routes.add("198.18.0.0/24", type="blackhole")
        wait_until(lambda: any("KeyError('oops')" in each for each in kernel.warnings()), "the warning")
    assert caplog.text.count("Traceback") == 1
    Router(engine).routes.add("198.18.1.0/24", type="blackhole")
    becomes(lambda: (len(exported_routes(box)), kernel.warnings()), (2, ()))


@pytest.mark.parametrize(
    ("command", "moment"),
    [
        ("delete lan", (links.Links, "provide")),
        ("delete lan", (Addresses, "reconcile")),
        ("delete gw", (Addresses, "reconcile")),
        ("delete gw", (Routes, "reconcile")),
        ("delete lan", (Namespace, "find_settings")),
        ("set lan down name other", (Namespace, "find_settings")),
        ("set lan down", (Routes, "reconcile")),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0].__name__,
)
def test_a_twin_that_changes_in_the_middle_of_a_pass_is_no_fault(
    engine, kernel, box, monkeypatch, caplog, command, moment
):
    router, take = Router(engine), getattr(*moment)
    router.interfaces.add("lan", port="vdev:net_null0,no-rx=1", addresses=["10.0.0.1/24"])
    kernel.start()
    commands = [f"link {command}"]

    def interrupted(*arguments):
        if commands and "gw" in kernel._model.links:
            box.ip(commands.pop())
        return take(*arguments)

    monkeypatch.setattr(*moment, interrupted)
    with router.transaction() as tx:
        tx.interfaces.set("lan", mtu=1400)
        tx.interfaces.add("gw", type="macvlan", parent="lan", addresses=["10.1.0.1/24"])
        tx.routes.add("198.18.0.0/24", via="10.0.0.2")
    wait_until(lambda: not commands, "the pass")
    router.rules.add(priority=7, type="prohibit")
    wait_until(lambda: box.ip("rule show pref 7"), "a pass to reach the rules")
    router.rules.flush()
    wait_until(lambda: not box.ip("rule show pref 7"), "a later pass")
    assert ("10.1.0.1/24" in addresses(box, "gw"), caplog.text) == (True, "")


def test_an_interface_deleted_and_added_between_two_passes_gets_a_new_twin(engine, kernel, box):
    router = Router(engine)
    for name in ("lan", "wan"):
        router.interfaces.add(name, port=f"ring:{name}")
    kernel.start()
    lan, wan = (link(box, name)["ifindex"] for name in ("lan", "wan"))
    with engine.locked():
        router.interfaces.delete("wan")
        router.interfaces.add("wan", port="ring:wan")
    wait_until(lambda: link(box, "wan").get("ifindex", wan) != wan, "a new twin")
    assert link(box, "lan")["ifindex"] == lan


def test_a_twin_is_known_as_one_from_the_moment_that_it_exists(engine, kernel, monkeypatch):
    kernel.start()
    open_tap, asked = links.open_tap, []

    def open_and_ask(*arguments, **keywords):
        tap = open_tap(*arguments, **keywords)
        asked.append(zebra.submit(kernel.namespaces()[0].device, tap.ifindex))
        wait(asked, 0.2)  # for the wrong answer
        return tap

    monkeypatch.setattr(links, "open_tap", open_and_ask)
    with ThreadPoolExecutor(1) as zebra:
        Router(engine).interfaces.add("lan", port="ring:lan")
        assert wait_until(lambda: asked, "the twin")[0].result() == ("interface", "lan")


def test_a_twin_that_zebra_raises_before_it_is_set_up_is_not_lowered(engine, kernel, box, monkeypatch):
    kernel.start()
    open_tap = links.open_tap

    def open_and_raise(*arguments, **keywords):
        tap = open_tap(*arguments, **keywords)
        box.ip("link set lan up", "route add 198.18.0.0/24 dev lan")  # which goes if the twin is lowered
        return tap

    monkeypatch.setattr(links, "open_tap", open_and_raise)
    Router(engine).interfaces.add("lan", port="ring:lan", mtu=1400)
    wait_until(lambda: "lan" in kernel.namespaces()[0].links.interfaces, "the twin to be set up")
    assert (link(box, "lan")["mtu"], "198.18.0.0/24" in box.ip("route")) == (1400, True)
