"""`routelet demo`: a small network, built for real where the machine allows, and a tour of it."""

from routelet._cli.demo.in_lab import InLab
from routelet._cli.demo.in_namespaces import InNamespaces
from routelet._cli.demo.network import PICTURE
from routelet._cli.demo.screen import Screen, StepError
from routelet._cli.demo.tour import Tour
from routelet._testbed import Testbed, lacking
from routelet.lab import Lab

_CURES = {"root": "Run it as root", "FRR": "Install FRR"}


def run() -> int:
    """Gives the exit status, which is 1 if a step did not turn out as it says."""
    screen = Screen()
    screen.say(PICTURE)
    try:
        if missing := lacking(frr=True):
            _in_lab(screen, missing)
        else:
            _in_namespaces(screen)
    except StepError:
        return 1
    return 0


def _in_namespaces(screen: Screen) -> None:
    screen.say("Each box is a network namespace, sealed off from this machine's own network.")
    with Testbed() as testbed:
        screen.heading("FRR learns routes from isp1 by BGP, and hands them to the data plane")
        network = InNamespaces(testbed)
        tour = Tour(screen, network)
        tour.show_routes()
        tour.cross()
        network.show_tcp_and_counters(screen)
        tour.steer_by_rule()
        tour.separate_by_vrf()
    screen.say("\nDone, and everything is removed again.")


def _in_lab(screen: Screen, missing: str) -> None:
    screen.say("The whole network runs inside this process, on the real data plane.")
    with Lab() as lab:
        screen.heading("Static routes stand in for BGP's")
        tour = Tour(screen, InLab(lab))
        tour.show_routes()
        tour.cross()
        tour.steer_by_rule()
        tour.separate_by_vrf()
    screen.say(f"\nDone. Left out for want of {missing}: network namespaces, FRR with BGP, and TCP.")
    if missing in _CURES:
        screen.say(f"{_CURES[missing]} to see those too.")
