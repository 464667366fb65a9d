"""A controller's bytes, through the codec and into the switch.

An input is a series of messages, each a byte for its type, a byte for its length and a body, so that few are
lost to a bad header. If its first byte is odd, the rest is instead the stream as it comes.
"""

import itertools
from contextlib import contextmanager

from routelet._features.openflow.channel.datapath import Datapath
from routelet._features.openflow.channel.fail_mode import FailMode
from routelet._features.openflow.channel.peer import Peer
from routelet._features.openflow.channel.session import Session
from routelet.lab import Lab
from routelet.model._flows.values import Selection
from support import controllers as c

MOST_MESSAGES = 8  # of an input, since the switch is compared after each
CLEAR = (
    c.flow_mod(c.match(), command=3, table=255),
    c.message(c.GROUP_MOD, c.pack("HxxI", 2, 0xFFFF_FFFC)),
    c.message(c.METER_MOD, c.pack("HxxI", 2, 0xFFFF_FFFF)),
)
LISTINGS = c.ALL_FLOWS, c.multipart(7), c.multipart(10, c.pack("I4x", c.ANY))


class Caller:
    """A session's other end."""

    def __init__(self, datapath):
        self._written = b""
        self.session = Session(datapath, Peer("fuzzer", passive=True), self)

    def write(self, data):
        self._written += data

    def get_write_buffer_size(self):
        return 0

    def is_closing(self):
        return False

    def ask(self, *messages):
        for _ in self.session.receive(b"".join(messages)):
            pass
        replies, rest, self._written = [], self._written, b""
        while rest:
            length = int.from_bytes(rest[2:4])
            assert 8 <= length <= len(rest), "replies are whole messages"
            replies.append(rest[:length])
            rest = rest[length:]
        return replies


def messages(data):
    while len(data) >= 2:
        yield c.message(data[0] % 32, data[2 : 2 + data[1]])
        data = data[2 + data[1] :]


def flow_mods(listing):
    """The messages that would add the flows in a reply."""
    rest = listing[16:]
    while rest:
        flow, rest = rest[: (length := int.from_bytes(rest[:2]))], rest[length:]
        yield c.flow_mod(flow[48:], table=flow[2], priority=int.from_bytes(flow[12:14]))


@contextmanager
def target():
    with Lab() as lab:
        s = lab.router("s")
        for port in (1, 2):
            near = s.at(f"p{port}", f"10.0.{port}.1/24", openflow_port=port, mac=f"02:00:00:00:00:0{port}")
            lab.link(near, lab.router(f"r{port}").at("eth0"))
        datapath = Datapath(s._engine, FailMode(), lambda: None)
        observer = Caller(datapath)
        observer.ask(c.message(c.HELLO), c.message(c.SET_ASYNC, bytes(24)))

        def held():
            switch = datapath.switch
            return [
                *switch.flows.find(Selection()),
                *switch.groups.report(None),
                *switch.meters.report(None),
            ], switch.ports()

        def attempt(data):
            caller = Caller(datapath)
            if int.from_bytes(data[:1]) & 1:
                caller.ask(data[1:])
            else:
                caller.ask(c.message(c.HELLO))
                before = held()
                for message in itertools.islice(messages(data[1:]), MOST_MESSAGES):
                    if errors := [each for each in caller.ask(message) if each[1] == c.ERROR]:
                        assert [each[12:] for each in errors] == [message], "a refusal quotes its message"
                        assert held() == before, "a refusal changes nothing"
                    else:
                        before = held()
            lab.advance(0)
            datapath.announce_packets()
            caller.session.close()

            listed = observer.ask(*LISTINGS)
            assert {each[1] for each in listed} == {c.MULTIPART_REPLY}, "what was taken can be listed"
            flows = [*flow_mods(listed[0])]
            again = observer.ask(*flows, c.ALL_FLOWS)
            assert sorted(flow_mods(again[0])) == sorted(flows), "a flow as it is listed is the same flow"
            assert not observer.ask(*CLEAR)
            assert held()[0] == []

        yield attempt
