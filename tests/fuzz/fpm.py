"""Zebra's stream, through the decoder and into the tables.

An input's first byte says where the stream is cut between two reads.
"""

from contextlib import contextmanager

from fuzz.network import build
from routelet._daemon.fpm.session import Session
from routelet._engine.fpm_decoder import decode
from support.zebra import NumberedSite

INTERFACES = {1: "lo", 2: "lan", 3: "wan", 4: "thin", 5: "guest"}


@contextmanager
def target():
    with build() as rig:
        feed, site = rig.engine.feed(), NumberedSite(rig.engine, INTERFACES)
        routes = rig.router.routes
        own = routes.count(table="all")

        def attempt(data):
            cut, stream = int.from_bytes(data[:1]), data[1:]
            session, messages = Session(feed, site), 0
            for part in (stream[:cut], stream[cut:]):
                decoded, _ = session.receive(part)
                messages += decoded.messages
                if decoded.error:
                    break
            assert messages == decode(stream).messages, "it does not matter where a read ends"
            assert own + len(routes.list(table="all", owner="fpm")) == routes.count(table="all")
            feed.mark(session.tables)
            feed.sweep(session.tables)
            assert routes.count(table="all") == own, "a sweep leaves none of zebra's routes"

        yield attempt
