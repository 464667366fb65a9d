"""`routelet demo`: a small network, with real programs where the machine allows, and a tour of it."""

import logging

from routelet._cli.demo import network
from routelet._cli.demo.screen import Screen, StepError
from routelet._cli.demo.tour import Tour
from routelet._cli.invocation import Invocation
from routelet._formats.ip.words import Words
from routelet._testbed import lacking
from routelet.lab import Lab

_CURES = {"root": "Run it as root", "FRR": "Install FRR"}


def demo(words: Words, invocation: Invocation) -> int:
    """Gives the exit status, which is 1 if a step did not turn out as it says."""
    invocation.allow()
    words.end()
    logging.getLogger("routelet").addHandler(logging.NullHandler())  # the steps say all that matters here
    screen, missing = Screen(), lacking(frr=True)
    screen.say(network.PICTURE)
    try:
        with Lab(clock="virtual" if missing else "real") as lab:
            _show(screen, lab, real=not missing)
    except StepError:
        return 1
    if not missing:
        screen.say("\nDone, and everything is removed again.")
        return 0
    screen.say(f"\nDone. Left out for want of {missing}: network namespaces, FRR with BGP, and TCP.")
    if missing in _CURES:
        screen.say(f"{_CURES[missing]} to see those too.")
    return 0


def _show(screen: Screen, lab: Lab, *, real: bool) -> None:
    if real:
        screen.say("Each host is a network namespace, sealed off from this machine's own network.")
        screen.heading("FRR learns routes from isp1 by BGP, and hands them to the data plane")
    else:
        screen.say("The whole network runs inside this process, on the real data plane.")
        screen.heading("Static routes stand in for BGP's")
    tour = Tour(screen, network.build(lab, real=real))
    tour.show_routes()
    tour.cross()
    if real:
        tour.transfer()
    tour.steer_by_rule()
    tour.separate_by_vrf()
