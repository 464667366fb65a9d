"""`status` and `stats`."""

from collections.abc import Sequence
from datetime import timedelta

from routelet._cli.invocation import Invocation
from routelet._formats.ip.words import Words
from routelet.model import OpenFlowStatus
from routelet.model._report import FATES


def status(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    words.end()
    report = invocation.backend.status()
    if invocation.json:
        invocation.print_json(report)
        return
    print(f"routelet {report.version}, pid {report.pid}, up {timedelta(seconds=int(report.uptime))}")
    print(f"workers: {report.workers} ({report.simd}), huge pages: {'yes' if report.hugepages else 'no'}")
    print(f"kernel twins: {', '.join(report.twins) or 'none'}")
    if (gpu := report.gpu) and not gpu.error:
        print(f"gpu engine on {gpu.device}: {gpu.lookups:,} lookups, {gpu.batches:,} batches")
    if firewall := report.firewall:
        lag = f", {firewall.lag:.1f} s behind the kernel" if firewall.lag else ""
        print(
            f"firewall: {firewall.rules:,} rules{lag}; {firewall.connections:,} of "
            f"{firewall.max_connections:,} connections, {firewall.evicted:,} evicted"
        )
    if sflow := report.sflow:
        print(
            f"sFlow agent {sflow.agent}: {sflow.samples:,} samples, {sflow.lost:,} lost; "
            f"{sflow.datagrams:,} datagrams, {sflow.unsent:,} unsent"
        )
    if report.openflow:
        _print_controllers(report.openflow)
    for fpm in report.fpm:
        place = fpm.listen + (f" for VRF {fpm.vrf}" if fpm.vrf else "")
        state = "zebra is connected" if fpm.connected else "waiting for zebra"
        refusals = "".join(f", {count:,} refused ({reason})" for reason, count in fpm.refused.items())
        print(f"FPM on {place}: {state}, {fpm.messages:,} messages{refusals}")
    if waiting := report.unconfirmed:
        print(f"a transaction of {waiting.owner} is reverted in {waiting.remaining:.0f} s, unless confirmed")
    print_table(
        ("table", "family", "engine", "routes", "nodes", "mean depth", "max depth", "KiB"),
        [
            (str(t.table), t.family, t.engine, t.routes, t.nodes, t.mean_depth, t.max_depth, t.bytes >> 10)
            for t in report.tables
        ],
    )
    for warning in report.warnings:
        print(f"warning: {warning}")


def _print_controllers(report: OpenFlowStatus) -> None:
    for each in report.controllers:
        if each.passive:
            state = f"listening at {each.address}: {each.connected} connected"
        else:
            state = f"controller {each.address}: {each.role or 'not connected'}"
        print(
            f"OpenFlow {state}; {each.received:,} messages, {each.refused:,} refused; "
            f"{each.packet_ins:,} packet-ins, {each.lost_packet_ins:,} lost"
        )
        if each.passive and each.error:  # a controller's is among the warnings
            print(f"OpenFlow's last caller to fail: {each.error}")
    if report.standalone:
        print("OpenFlow is standalone: what no flow matches is routed")


def stats(words: Words, invocation: Invocation) -> None:
    invocation.allow()
    words.end()
    report = invocation.backend.stats()
    if invocation.json:
        invocation.print_json(report)
        return
    slow_path = f", slow path {report.slow_path:,}" if report.slow_path else ""
    print(
        f"forwarded {report.forwarded:,}{slow_path}, delivered {report.delivered:,}, "
        f"dropped {report.drops.total():,}"
    )
    print_table(
        ("interface", "rx packets", "rx bytes", "tx packets", "tx bytes", "dropped"),
        [
            (name, s.rx_packets, s.rx_bytes, s.tx_packets, s.tx_bytes, s.drops.total())
            for name, s in report.interfaces.items()
        ],
    )
    devices = ((name, each.device) for name, each in report.interfaces.items() if each.device)
    print_table(
        ("device", "Mbit/s", "duplex", "rx errors", "tx errors"),
        [(name, d.speed or 0, d.duplex or "unknown", d.rx_errors, d.tx_errors) for name, d in devices],
    )
    print_table(("drop", "packets"), (+report.drops).most_common())
    print_table(
        ("hook", "client", *FATES),
        [
            (name, "attached" if hook.attached else "none", *(getattr(hook, key) for key in FATES))
            for name, hook in report.hooks.items()
        ],
    )
    print_table(
        ("flow table", "flows", "lookups", "matches"),
        [(str(t.table), t.flows, t.lookups, t.matches) for t in report.flow_tables],
    )
    print_table(("pool", "buffers", "in use"), [(name, p.size, p.in_use) for name, p in report.pools.items()])
    print_table(
        ("worker", "frames"), [(str(worker), count) for worker, count in enumerate(report.worker_packets)]
    )


def _cell(value: str | float) -> str:
    return value if isinstance(value, str) else format(value, "," if isinstance(value, int) else ".2f")


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str | float]]) -> None:
    if not rows:
        return
    cells = [headings, *([_cell(value) for value in row] for row in rows)]
    formats = [
        f"{'<' if isinstance(sample, str) else '>'}{max(map(len, column))}"
        for sample, column in zip(rows[0], zip(*cells, strict=True), strict=True)
    ]
    print()
    for row in cells:
        print("  ".join(map(format, row, formats)).rstrip())
