"""The CPUs: their instructions, and whether the workers have theirs to themselves."""

import re
from collections.abc import Iterable, Iterator

from routelet._cli.doctor.facts import Finding, Machine, nic_nodes, ports
from routelet.config import Config
from routelet.model._settings import Dataplane

_CPUS = "sys/devices/system/cpu"
_HOST_CPU = "in a virtual machine, pass the host's CPU through, as with QEMU's `-cpu host`"


def _listed(cpus: Iterable[int]) -> str:
    return ",".join(map(str, sorted(cpus)))


def examine(machine: Machine, config: Config | None) -> Iterator[Finding]:
    settings = config.dataplane if config else Dataplane()
    online, cpus = machine.cpu_list("online"), set(settings.cpus)
    yield _instructions(machine, settings)
    if not online:
        yield Finding("note", "cpus", f"/{_CPUS} cannot be read", "mount sysfs, and ask again")
    elif missing := cpus - online:
        advice = f"choose dataplane.cpus among {_listed(online)}"
        yield Finding("error", "cpus", f"CPU {_listed(missing)} is not online", advice)
    elif cpus:
        problems = [
            *_sharing(machine, cpus, online),
            *_governors(machine, cpus),
            *_numa(machine, config, cpus),
        ]
        yield from problems or [Finding("ok", "cpus", f"the workers have CPU {_listed(cpus)} to themselves")]
    elif (settings.workers or 1) > len(online):
        text = f"{settings.workers} workers would share {len(online)} CPUs"
        yield Finding("warning", "cpus", text, "lower dataplane.workers")
    else:
        text = f"the workers are not pinned, and share CPU {_listed(online)} with other programs"
        advice = "for the best and steadiest speed, set dataplane.cpus"
        yield Finding("warning" if ports(config, "pci") else "note", "cpus", text, advice)


def _instructions(machine: Machine, settings: Dataplane) -> Finding:
    found = re.search(r"^flags\s*:(.*)", machine.read("proc/cpuinfo") or "", re.M)
    flags = found[1].split() if found else []
    if "sse4_2" not in flags:
        return Finding("error", "cpus", "routelet needs an x86-64 CPU with SSE4.2", _HOST_CPU)
    if settings.simd == "avx512" and not {"avx512vl", "avx512_vbmi2"} <= set(flags):
        return Finding("error", "cpus", "the CPU has no AVX-512", f"remove dataplane.simd, or, {_HOST_CPU}")
    if "avx2" in flags:
        return Finding("ok", "cpus", "the CPU has SSE4.2 and AVX2")
    if settings.simd == "avx2":
        return Finding("error", "cpus", "the CPU has no AVX2", f"remove dataplane.simd, or, {_HOST_CPU}")
    return Finding("note", "cpus", "the CPU has no AVX2, so the slower SSE4 code runs", _HOST_CPU)


def _sharing(machine: Machine, cpus: set[int], online: set[int]) -> Iterator[Finding]:
    if cpus == online:
        text = "every CPU has a worker, which leaves none for ARP, the API and FRR"
        yield Finding("warning", "cpus", text, f"take CPU {min(cpus)} out of dataplane.cpus")
        return
    isolated = machine.cpu_list("isolated")
    if shared := cpus - isolated:
        wanted = _listed(cpus | isolated)
        advice = f"boot with `isolcpus={wanted} nohz_full={wanted} rcu_nocbs={wanted}`"
        yield Finding("warning", "cpus", f"other programs may run on CPU {_listed(shared)}", advice)
    cores = {frozenset(machine.cpu_list(f"cpu{cpu}/topology/thread_siblings_list")) for cpu in cpus}
    for core in sorted(cores, key=sorted):
        if len(core & cpus) > 1:
            text = f"CPUs {_listed(core & cpus)} are threads of one core, so their workers slow each other"
            yield Finding("warning", "cpus", text, "list one CPU of each core; `lscpu -e` shows them")
        elif busy := core - cpus - isolated:
            text = (
                f"CPU {_listed(core & cpus)} shares its core with {_listed(busy)}, where other programs run"
            )
            yield Finding("note", "cpus", text, f"isolate CPU {_listed(busy)} too, and leave it idle")


def _governors(machine: Machine, cpus: set[int]) -> Iterator[Finding]:
    governors = {cpu: machine.read(f"{_CPUS}/cpu{cpu}/cpufreq/scaling_governor") for cpu in cpus}
    if slow := {cpu: name for cpu, name in governors.items() if name not in (None, "performance")}:
        text = f"CPU {_listed(slow)} has the governor {slow[min(slow)]}, and is slow to meet a burst"
        yield Finding(
            "warning", "cpus", text, f"run `cpupower -c {_listed(slow)} frequency-set -g performance`"
        )


def _numa(machine: Machine, config: Config | None, cpus: set[int]) -> Iterator[Finding]:
    for name, node in nic_nodes(machine, config).items():
        near = {int(path.parent.name[3:]) for path in machine.glob(f"{_CPUS}/cpu[0-9]*/node{node}")}
        if near and (far := cpus - near):
            text = f"{name} is on NUMA node {node}, and CPU {_listed(far)} is not"
            yield Finding("warning", "cpus", text, f"choose dataplane.cpus among {_listed(near)}")
