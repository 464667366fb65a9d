"""`./dev test openflow [PATTERN]`: os-ken's switch tester, on the cases that need neither MPLS nor PBB.

The pattern chooses cases by their titles. One that fails is then run on Open vSwitch, and the run fails
if it passes there.
"""

import json
import logging
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

from routelet._testbed.process import run
from routelet.lab import Lab
from support.controllers import PROGRAMS, Site, free_port, is_listening

(CASES,) = PROGRAMS.parent.glob("lib/*/site-packages/os_ken/tests/switch/of13")
PORTS = (1, 2, 3)
SIDE_BY_SIDE = 12  # testers, which mostly wait
MOST_PACKETS = 4000  # a second between those that send streams, each of which counts for at least 1,000


class Case(NamedTuple):
    title: str
    content: dict
    rate: int  # packets a second, if it sends a stream


def cases():
    for file in sorted(CASES.rglob("*.json")):
        subject, *contents = json.loads(file.read_text())
        for number, content in enumerate(contents, 1):
            if not re.search("mpls|pbb|itag", json.dumps(content), re.IGNORECASE):
                ingress = content["tests"][0]["ingress"]
                rate = ingress["packets"]["pktps"] if isinstance(ingress, dict) else 0
                yield Case(f"{subject} #{number} {content['description']}", content, rate)


def routelet(site, stack, address):
    """The target and the tester, with their ports joined one to one."""
    lab = stack.enter_context(Lab(clock="real"))
    switches = [lab.router(name) for name in ("target", "tester")]
    for port in PORTS:
        lab.link(*(each.at(f"p{port}", openflow_port=port, mtu=2000) for each in switches))
    for id, each in enumerate(switches, 1):
        each.openflow.set(controllers=[address], datapath_id=id, fail_mode="secure")


def open_vswitch(site, stack, address):
    database = f"unix:{site.folder}/db.sock"
    run("ovsdb-tool", "create", site.folder / "conf.db")
    site.spawn("ovsdb-server", site.folder / "conf.db", f"--remote=p{database}")
    site.spawn(
        "ovs-vswitchd", database, "--enable-dummy=override", "--disable-system", "--disable-system-route"
    )
    for id, (bridge, end) in enumerate((("target", "pstream=punix"), ("tester", "stream=unix")), 1):
        words = f"add-br {bridge} -- set bridge {bridge} fail_mode=secure other_config:datapath-id={id:016x}"
        for port in PORTS:
            words += f" -- add-port {bridge} {bridge}{port} -- set interface {bridge}{port} type=dummy"
            words += f" ofport_request={port} options:{end}:{site.folder}/wire{port}"
        words += f" -- set-controller {bridge} {address}"
        run("ovs-vsctl", f"--db={database}", "--retry", "--timeout=30", *words.split())


def attempt(chosen, switches=routelet):
    """By title, why each of these cases failed."""
    with ExitStack() as stack:
        site, port = Site(stack), free_port()
        contents = [case.content | {"description": f"case {index}"} for index, case in enumerate(chosen)]
        (site.folder / "cases.json").write_text(json.dumps(["cases", *contents]))
        tester = site.spawn(
            "EVENTLET_HUB=selects",  # epoll rounds its sleeps up to milliseconds, which slows its streams
            *(PROGRAMS / "osken-manager", "--ofp-listen-host=127.0.0.1", f"--ofp-tcp-listen-port={port}"),
            f"--test-switch-interval={int(switches is open_vswitch)}",  # whose cache lags behind its tables
            *(f"--test-switch-dir={site.folder}/cases.json", "os_ken.tests.switch.tester"),
        )
        tester.wait_ready(lambda: is_listening(port), "os-ken")
        switches(site, stack, f"tcp:127.0.0.1:{port}")
        tester.wait(60 + 40 * len(chosen))
        results = re.findall(r"case (\d+) +(?:OK|ERROR\n +(.*))", tester.log())
        if len(results) != len(chosen):
            raise RuntimeError(f"the tester ended early:\n{tester.log()[-3000:]}")
    return {chosen[int(index)].title: why for index, why in results if why}


def failures(chosen, switches=routelet):
    for rate in sorted({case.rate for case in chosen}):
        alike = [case for case in chosen if case.rate == rate]
        count = min(len(alike), max(MOST_PACKETS // max(rate, 1000), 1) if rate else SIDE_BY_SIDE)
        with ThreadPoolExecutor(count) as pool:
            for failed in pool.map(attempt, (alike[n::count] for n in range(count)), [switches] * count):
                yield from failed.items()


def main(pattern=""):
    chosen = [case for case in cases() if re.search(pattern, case.title)]
    ours = dict(failures(chosen))
    failed = [case for case in chosen if case.title in ours]
    theirs = dict(failures(failed, open_vswitch))
    for title in sorted(ours):
        print(f"{title}\n  routelet: {ours[title]}\n  Open vSwitch: {theirs.get(title, 'passes')}")
    print(f"{len(chosen) - len(failed)} of {len(chosen)} cases pass")
    return bool(ours.keys() - theirs.keys()) or not chosen


if __name__ == "__main__":
    logging.disable()  # each tester hangs up when it has finished
    sys.exit(main(*sys.argv[1:]))
