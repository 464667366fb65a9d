"""A host as the source of runs: its way to the next hop, and the launching of each run."""

import functools
import os

from routelet._engine.dataplane import native_errors
from routelet._engine.generator import read_capture
from routelet.lab import Host, Lab, LabRouter
from routelet.model import InvalidError, _convert
from routelet.model._convert import IPAddress
from routelet.model._link_type import MAX_MTU
from routelet.model._value import convert
from routelet.packet import Packet, _as_frame, udp
from routelet.traffic._frames import Flows, Sizes, sizes_of, templates
from routelet.traffic._prefixes import FOR_BENCHMARKS
from routelet.traffic._results import ReplayResult, Result
from routelet.traffic._run import Run, counts_of, result_of
from routelet.traffic._schedule import Row, Schedule
from routelet.traffic._tester import tester_of

_ANY_CPU = -1
_WINDOW = 128  # packets in flight under back-pressure. A router's queue for a neighbour holds as many.


class Sender:
    """With `lladdr`, it sends to that MAC address and asks for none."""

    def __init__(self, lab: Lab, host: Host, cpu: int | None, lladdr: str | None) -> None:
        self._lab, self._tester, self._host = lab, tester_of(lab), host
        self._cpu = _ANY_CPU if cpu is None else cpu
        self._lladdr = None if lladdr is None else convert("lladdr", _convert.mac, lladdr)
        self._mtu = self._tester.mtus.get(host, MAX_MTU)

    def sizes(self, size: Sizes | None, packet: Packet, field: str = "size") -> list[int]:
        return [*convert(field, lambda each: sizes_of(each, packet, self._mtu), size)]

    def generate(
        self, flows: Flows, sizes: list[int], schedule: Schedule, *, patient: bool = True
    ) -> Run[Result]:
        """Unless it is `patient`, a packet that is still on its way after the drain is lost."""
        self._tester.check_measurable(self._lab, flows.first.dst)
        row = self._row(schedule, patient=patient)
        endpoint, header, src = self._egress(flows.first)
        frames = [header + packet for packet in templates(flows.first, sizes)]
        patches = flows.patches(src)
        with native_errors():
            run = self._tester.native.generate(
                endpoint, self._cpu, row, frames, len(header), patches, len(patches) // flows.count
            )
        return Run(self._tester, run, functools.partial(result_of, tester=self._tester, schedule=schedule))

    def replay(
        self, path: str | os.PathLike[str], filter: str, loops: int, **timing: object
    ) -> Run[ReplayResult]:
        capture = read_capture(path, filter, self._link_mtu())
        *counts, skipped = capture.contents()
        schedule = Schedule.from_dict({"count": loops * sum(counts), **timing})
        # Every packet goes to the gateway of its family, as one for a distant network does.
        ways = [
            self._egress(udp(dst=network[1])) if count else None
            for network, count in zip(FOR_BENCHMARKS.values(), counts, strict=True)
        ]
        endpoint, *others = {way[0] for way in ways if way}
        if others:
            raise InvalidError(f"{self._host.name} sends each family by its own link; choose one", "filter")
        row = self._row(schedule, patient=True)
        ip4, ip6 = (way[1] if way else b"" for way in ways)
        with native_errors():
            run = self._tester.native.replay(endpoint, self._cpu, row, capture, ip4, ip6)
        return Run(
            self._tester, run, lambda run: ReplayResult(**counts_of(run, self._tester), skipped=skipped)
        )

    def _row(self, schedule: Schedule, *, patient: bool) -> Row:
        name, tester = self._host.name, self._tester
        tester.runs[name] += 1
        seed = self._lab._derive_seed(f"run {tester.runs[name]} of {name}")
        room = [each.queue + 1 for link in self._lab.links for each in link._faults if each.bandwidth]
        window = min([_WINDOW, *room])
        return schedule.row(virtual=tester.clock.virtual, seed=seed, window=window, patient=patient)

    def _link_mtu(self) -> int:
        """A lab's host has no MTU, so it takes the least of the routers on its links and networks."""
        host, mtus = self._host, [self._mtu]
        for link in self._lab.links:
            is_own = any(end.node is host for end in link.ends)
            for router, name in ((end.node, end.name) for end in link.ends):
                if isinstance(router, LabRouter) and (interface := router.interfaces.find(name)):
                    ips = (address.ip for address in interface.addresses if not address.is_link_local)
                    if is_own or any(nic.reaches(ip) for ip in ips for nic in host._nics.values()):
                        mtus.append(interface.mtu or MAX_MTU)
        return min(mtus)

    def _egress(self, packet: Packet) -> tuple[int, bytes, IPAddress]:
        """The endpoint that the packet leaves by, its Ethernet header there, and its source."""
        host = self._host
        if self._lladdr is None or not host._nics:
            nic, frame = host._resolve(packet)
        else:
            nics = [*host._nics.values()]
            nic = next((each for each in nics if each.reaches(packet.dst)), nics[0])
            frame = nic.addressed(_as_frame(bytes(packet)), _convert.mac_bytes(self._lladdr))
        header = frame[: -len(bytes(packet))]
        return self._tester.endpoints[nic], header, packet.src or host._source(nic, packet.dst)
