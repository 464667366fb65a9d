"""The generator as users see it."""

import os
import random
import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any, SupportsBytes, TypedDict, TypeVar, Unpack

from routelet._engine import machine
from routelet._engine.generator import open_port
from routelet.lab import Host, Lab
from routelet.lab._namespace_host import refuse_namespace
from routelet.model import Interface, InvalidError, MachineError, RouterError, UnreachableError, _convert
from routelet.model._closing import Closing
from routelet.model._convert import IPAddress, IPInterface
from routelet.model._keywords import spelled_out
from routelet.model._value import convert, refuse_unknown
from routelet.packet import Packet, _as_frame
from routelet.traffic._frames import Flows, Sizes, fitted
from routelet.traffic._prefixes import Prefixes
from routelet.traffic._results import Counts, ReplayResult, Result
from routelet.traffic._run import Run
from routelet.traffic._schedule import MOST_PACKETS, Schedule
from routelet.traffic._sender import Sender
from routelet.traffic._tester import tester_of
from routelet.traffic._throughput import FRAME_SIZES, Throughput, search

R = TypeVar("R", bound=Counts)

_INTERFACE = "eth0"  # of a host on a real port


class _Common(TypedDict, total=False):
    burst: int | None
    drain: float
    lladdr: str | None


class _Flows(_Common, total=False):
    flows: int | None
    sources: Prefixes | None
    destinations: Prefixes | None


class _Pace(TypedDict, total=False):
    rate: float | None
    duration: float | None
    arrivals: str | None
    on: float | None
    off: float | None


class _Run(_Flows, _Pace, total=False):
    count: int | None
    size: Sizes | None


class _Replay(_Common, _Pace, total=False):
    speed: float | None
    loops: int
    filter: str


def _only(options: Any, keys: Iterable[str]) -> dict[str, Any]:
    return {key: options[key] for key in keys if key in options}


def _timing(options: Any) -> dict[str, Any]:
    return _only(options, Schedule._converters())


class Traffic(Closing):
    """Sends packets from a lab's hosts or from real ports, and counts them wherever among those they arrive.

    Without a `lab`, it has only the ports that `port` opens. With `cpu`, its thread runs there and never
    sleeps, which gives the steadiest rates and latencies.
    """

    def __init__(self, lab: Lab | None = None, *, cpu: int | None = None) -> None:
        if lab is not None and not isinstance(lab, Lab):
            raise InvalidError(f"{lab!r} is not a Lab", "lab")
        if cpu is not None and not machine.has_cpu(convert("cpu", _convert.cpu, cpu)):
            raise MachineError(f"CPU {cpu} is not available here", "cpu")
        self._lab, self._owns_lab = lab or Lab(clock="real"), lab is None
        self._lab._check_open()
        self._cpu = cpu
        self._runs: list[Run[Counts]] = []
        self._closed = False
        self._lab._cleanups.callback(self._end)

    def port(
        self,
        port: str,
        *addresses: str | IPInterface,
        gateway: str | IPAddress | Iterable[str | IPAddress] = (),
        name: str | None = None,
        mac: str | None = None,
        vlan: int | None = None,
        netns: str | None = None,
    ) -> Host:
        """A host on a real port, such as `"af_packet:eth1"`. It is named for the device, unless by `name`."""
        self._check_open()
        if self._lab._clock.virtual:
            raise InvalidError('a real port needs Lab(clock="real"), or a generator with no lab', "port")
        port = str(Interface(name=_INTERFACE, port=convert("port", _convert.text, port)).port)
        device = re.sub(r"[^\w.+-]", "_", port.partition(":")[2].partition(",")[0], flags=re.ASCII)
        name = device[-64:].lstrip(".+-") if name is None else name
        self._lab._check_name(name)
        with ExitStack() as undo:
            opened = open_port(port, netns)
            undo.callback(opened.close)
            host = self._lab.host(name)
            undo.callback(self._lab._nodes.pop, name)
            mac = mac or (opened.mac.hex(":") if any(opened.mac) else None)
            mtu = opened.mtu
            host._attach(host.at(_INTERFACE, *addresses, mac=mac, vlan=vlan, gateway=gateway), opened, None)
            undo.pop_all()
        tester_of(self._lab).mtus[host] = mtu
        self._lab._clock.run_pending()
        return host

    @spelled_out
    def run(self, sender: Host, packet: SupportsBytes | bytes, **options: Unpack[_Run]) -> Result:
        """Sends copies of `packet` until the end, and waits for them to arrive.

        `count`, `rate` (packets a second) and `duration` say how many and how fast. A count with no rate is
        back-pressured, so that no queue overflows. `flows` varies the source port; `sources` and
        `destinations` draw addresses from prefixes. `size` is a frame's, a list, weights, or `"imix"`.

        `arrivals` at a rate are `"jittered"`, `"constant"`, `"poisson"`, or `"on-off"` for periods whose
        means are `on` and `off` seconds.
        """
        return self._finish(self.start(sender, packet, **options))

    @spelled_out
    def start(self, sender: Host, packet: SupportsBytes | bytes, **options: Unpack[_Run]) -> Run[Result]:
        """As `run`, in the background. With only a rate, it stops by itself after a minute."""
        refuse_unknown(options, _Run.__annotations__)
        source, schedule = self._sender(sender, options), Schedule(**_timing(options))
        flows = self._flows(packet, options)
        with suppress(RouterError):  # so that a failed test can show the packet's way
            self._lab._packet_log.record(sender, sender._plan(flows.first).frame)
        return self._keep(source.generate(flows, source.sizes(options.get("size"), flows.first), schedule))

    @spelled_out
    def replay(self, sender: Host, file: str | os.PathLike[str], **options: Unpack[_Replay]) -> ReplayResult:
        """Sends the IP packets of a pcap or pcapng file to the sender's gateway, `loops` times over.

        They go at a `rate`, at a multiple of the capture's own `speed`, or else back-pressured. `filter`
        chooses among them in tcpdump's syntax.
        """
        return self._finish(self.start_replay(sender, file, **options))

    @spelled_out
    def start_replay(
        self, sender: Host, file: str | os.PathLike[str], **options: Unpack[_Replay]
    ) -> Run[ReplayResult]:
        """As `replay`, in the background."""
        refuse_unknown(options, _Replay.__annotations__)
        loops = convert("loops", lambda n: _convert.integer(n, 1, MOST_PACKETS), options.get("loops", 1))
        expression = convert("filter", _convert.text, options.get("filter", ""))
        return self._keep(self._sender(sender, options).replay(file, expression, loops, **_timing(options)))

    @spelled_out
    def throughput(
        self,
        sender: Host,
        packet: SupportsBytes | bytes,
        *,
        bandwidth: float = 1e9,
        sizes: Iterable[int] | None = None,
        duration: float = 1,
        loss: float = 0,
        resolution: float = 0.01,
        **options: Unpack[_Flows],
    ) -> Throughput:
        """For each frame size, the highest rate that loses no more than the share `loss`, as in RFC 2544.

        The search starts at the line's `bandwidth` in bits a second, gives each trial `duration` seconds, and
        ends within the share `resolution` of the answer.
        """
        refuse_unknown(
            options, ["bandwidth", "sizes", "duration", "loss", "resolution", *_Flows.__annotations__]
        )
        convert("bandwidth", lambda n: _convert.real(n, 1e6, 1e12, "a number of bits a second"), bandwidth)
        convert("loss", lambda n: _convert.real(n, 0, 0.5, "a share of the packets"), loss)
        convert("resolution", lambda n: _convert.real(n, 1e-6, 0.5, "a share of the rate"), resolution)
        timing = _timing({**options, "duration": duration})
        learning = Schedule(**timing, rate=1)
        source, flows = self._sender(sender, options), self._flows(packet, options)
        standard = dict.fromkeys(fitted(size, flows.first) for size in FRAME_SIZES)
        sizes = source.sizes([*standard] if sizes is None else sizes, flows.first, "sizes")

        def send(size: int, schedule: Schedule) -> Result:
            return self._finish(self._keep(source.generate(flows, [size], schedule, patient=False)))

        def trial(size: int, rate: float) -> Result:
            return send(size, Schedule(**timing, rate=rate, arrivals="constant"))

        # Section 23: learning frames come first, so that no trial waits for ARP.
        if not send(min(sizes), Schedule(count=flows.count, drain=learning.drain)).received:
            raise RouterError(f"nothing that {sender.name} sends to {flows.first.dst} arrives at any host")
        rows = tuple(search(trial, size, bandwidth, loss, resolution) for size in dict.fromkeys(sizes))
        family, ipproto = _convert.FAMILIES[flows.first.dst.version], flows.first.ipproto
        return Throughput(
            family=family, ipproto=ipproto, bandwidth=bandwidth, duration=duration, loss=loss, rows=rows
        )

    def stop(self) -> None:
        """Stops every run, as its own `stop` does."""
        for run in self._runs:
            run.stop()

    def close(self) -> None:
        """Ends the runs at once. Closing the lab does the same."""
        self._end()
        if self._owns_lab:
            self._lab.close()

    def _end(self) -> None:
        self._closed = True
        while self._runs:
            self._runs.pop()._close()

    def _check_open(self) -> None:
        self._lab._check_open()
        if self._closed:
            raise UnreachableError("the generator has been closed")

    def _sender(self, host: Host, options: _Common) -> Sender:
        self._check_open()
        refuse_namespace(host, "send generated traffic")
        if not isinstance(host, Host) or self._lab.nodes.get(host.name) is not host:
            raise InvalidError(
                f"{host!r} is not a host of this generator's lab, or one of its ports", "sender"
            )
        return Sender(self._lab, host, self._cpu, options.get("lladdr"))

    def _flows(self, packet: SupportsBytes | bytes, options: _Flows) -> Flows:
        if not isinstance(packet, SupportsBytes):
            raise InvalidError(f"{packet!r} is not a packet, such as udp(dst=ADDRESS) gives", "packet")
        if not isinstance(packet, Packet):
            packet = convert("packet", Packet.parse, _as_frame(bytes(packet))[14:])
        assert isinstance(packet, Packet)
        rng = random.Random(self._lab._derive_seed("traffic"))
        return Flows(packet, rng, **_only(options, ("flows", "sources", "destinations")))

    def _keep(self, run: Run[R]) -> Run[R]:
        for finished in [each for each in self._runs if each.done]:
            finished._close()
            self._runs.remove(finished)
        self._runs.append(run)
        run._tester.wake_namespaces()
        self._lab._clock.run_pending()
        return run

    def _finish(self, run: Run[R]) -> R:
        with run:  # so that Ctrl-C stops the packets too
            return run.wait()
