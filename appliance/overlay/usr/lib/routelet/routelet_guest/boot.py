"""Prepares the machine at each boot, before the network, routelet and FRR start.

A step that fails leaves a notice and the rest go on, so that management comes up whatever else is wrong.
"""

import json
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from routelet_guest import (
    access,
    binding,
    frr,
    health,
    management,
    nics,
    notices,
    places,
    router_file,
    settings,
    strongswan,
)
from routelet_guest.nics import Nic
from routelet_guest.provision import provision
from routelet_guest.settings import Management, Settings
from routelet_guest.sizing import memory, size
from routelet_guest.system import GuestError, attempt, read, run, update, write

_ROOT = Path("/")
_HUGE_PAGES = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")


@contextmanager
def _step(topic: str, failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, GuestError | OSError):
            traceback.print_exc()
        notices.post(topic, *notices.current(topic), f"{failure}: {error}")


def boot() -> None:
    notices.post("data", *read(places.DATA_PROBLEM).splitlines())
    attempt("udevadm", "settle")  # for the NICs' drivers, and the seed's label
    with _step("files", "cannot make strongSwan's folder"):  # before the seed puts keys there
        strongswan.install_defaults()
    admit()
    chosen = _settings()
    with _step(health.NETWORK, "cannot configure management"):
        management.apply(chosen)

    seeded = places.SEEDED_ROUTER_FILE.exists()
    text = router_file.read(places.SEEDED_ROUTER_FILE if seeded else places.ROUTER_FILE)
    # If the file is broken, it is the last good one that will need its ports.
    used = router_file.ports(text) or router_file.ports(read(places.LAST_GOOD_ROUTER_FILE))
    found = nics.survey(_ROOT, json.loads(read(places.DPDK_DEVICES)))
    with _step("management", "there is no management NIC"):
        found.remove(own := _management_nic(found, chosen.management, used))
        run("ip", "link", "set", "dev", str(own.device), "name", places.MANAGEMENT)
        with _step("files", "cannot keep the settings"):
            _keep_settings(chosen.management, own)
    ports = _hand_over(found, used)

    sized = size(_ROOT, found)
    with _step("hugepages", "cannot reserve huge pages"):
        _HUGE_PAGES.write_text(str(_hugepages(chosen.hugepages_mib, sized.hugepages) // 2))
    with _step("files", "cannot write the first configuration"):
        frr.install_defaults()
        if seeded or not places.ROUTER_FILE.exists():
            write(places.ROUTER_FILE, router_file.completed(text, ports, sized.cpus))
            places.SEEDED_ROUTER_FILE.unlink(missing_ok=True)
    notices.update_console()


def admit() -> None:
    """Sets up the ways in, with the rest of the seed."""
    with _step(health.LOGINS, "cannot prepare logins"):
        access.prepare()
    with _step("seed", "the cloud-init seed was not applied"):
        provision()
    with _step(health.LOGINS, "cannot close the console"):
        access.close_console()


def reload() -> str | None:
    try:
        chosen = settings.parse(text := read(places.SETTINGS))
    except GuestError as error:
        return f"{places.SETTINGS}: {error}"
    management.apply(chosen)
    run("networkctl", "reload")
    update(places.LAST_GOOD_SETTINGS, text)
    notices.post("settings")
    notices.post(health.NETWORK)
    return None


def _settings() -> Settings:
    with _step("settings", f"{places.SETTINGS} was refused, so the last good one is in force"):
        return settings.parse(read(places.SETTINGS))
    with _step(health.NETWORK, "the last good settings were refused too, which leaves the defaults"):
        return settings.parse(read(places.LAST_GOOD_SETTINGS))
    return Settings()


def _hugepages(chosen: int | None, sized: int) -> int:
    """With no memory left to log in with, nobody could mend the setting."""
    if chosen and chosen > (most := memory(_ROOT) * 3 // 4):
        notices.post("hugepages", f"hugepages_mib is {chosen}, but at most {most} fit; {sized} are reserved")
        return sized
    return chosen or sized


def _keep_settings(wanted: Management, own: Nic) -> None:
    """With the NIC in them, so that another card cannot take its place by coming first."""
    if notices.current("settings"):
        return
    if not wanted.nic:
        text = read(places.SETTINGS) or settings.TEMPLATE
        write(places.SETTINGS, settings.amended(text, None, replace(wanted, nic=own.identity)))
    update(places.LAST_GOOD_SETTINGS, read(places.SETTINGS))


def _management_nic(found: Sequence[Nic], wanted: Management, used: set[str]) -> Nic:
    if wanted.nic and (nic := nics.named(found, wanted.nic)):
        return nic
    if not (nic := nics.first_spare(found, used)):
        raise GuestError(f"none is spare; name one as management.nic in {places.SETTINGS}")
    if wanted.nic:
        notices.post("management", f"there is no NIC {wanted.nic}, so management is on {nic.identity}")
    return nic


def _hand_over(found: Sequence[Nic], used: set[str]) -> list[str]:
    ports = []
    for port in nics.plan(found, used):
        with _step("nics", f"cannot use the NIC {port.nic.identity}"):
            binding.hand_over(port)
            ports.append(port.port)
            if used and not places.SEEDED_ROUTER_FILE.exists() and not nics.is_used(port.nic, used):
                notices.post(
                    f"spare-{len(ports)}",
                    f"a NIC is unused; add it with `sudo routelet link add NAME port {port.port}`",
                )
    return ports
