"""Roles, asynchronous messages, and what happens when a controller goes, stalls or floods."""

import socket
import threading
from contextlib import suppress

import pytest

from routelet import Flow
from routelet._features.openflow.channel import session, transport
from routelet._features.openflow.switch import Switch
from routelet._testbed import wait_until
from routelet.model._flows.values import Selection
from routelet.packet import udp
from support import controllers as c
from support.controllers import apply, flow_mod, match, message, output, oxm, pack, tlv

FRAME = bytes.fromhex("020000000001 020000000009 0800") + bytes(udp(src="10.0.0.9", dst="10.0.0.1", ttl=1))
TO_CONTROLLER = c.packet_out(FRAME, output(c.CONTROLLER))


def connect(switch, site, count=1, **settings):
    """Controllers that the switch has called. They need not answer its echoes."""
    addresses, accepts = zip(*(site.controller() for _ in range(count)), strict=True)
    switch.openflow.set(controllers=addresses, **settings)
    controllers = [accept() for accept in accepts]
    for each in controllers:
        each.ask()
    return controllers


def first(switch):
    return switch.status().openflow.controllers[0]


def packet_in(controller):
    """The next for FRAME, since hosts have their own things to say."""
    return next(each for each in controller if each.type == c.PACKET_IN and each.body.endswith(FRAME))


def test_a_message_may_arrive_a_byte_at_a_time(switch, site):
    caller = site.call()
    for byte in c.numbered_flow(1) + message(c.ECHO_REQUEST, b"data", xid=9):
        caller.send(bytes([byte]))
    assert (caller.read()[:3], switch.flows.count()) == ((c.ECHO_REPLY, 9, b"data"), 1)


def test_a_packet_in_has_its_whole_frame_and_says_where_it_came_from(switch, site):
    (controller,) = connect(switch, site)
    onwards = tlv(2, pack("4xQQ", 5, 0xFF)), tlv(1, pack("B3x", 3))
    assert not controller.ask(
        flow_mod(match(oxm(5, b"\x08\x00")), *onwards),
        flow_mod(match(), apply(output(c.CONTROLLER)), table=3, priority=0, cookie=0xC0),
    )
    controller.send(c.packet_out(FRAME, output(c.TABLE), in_port=2))
    assert str(packet_in(controller)).startswith(
        f"OFPT_PACKET_IN (OF1.3) (xid=0x0): table_id=3 cookie=0xc0 total_len={len(FRAME)} "
        f"metadata=0x5,in_port=2 (via no_match) data_len={len(FRAME)} (unbuffered)"
    )


def test_removed_flows_are_reported_with_the_reason(switch, site):
    (controller,) = connect(switch, site)
    flows = c.numbered_flow(1, flags=1, hard=1), c.numbered_flow(2, flags=1, cookie=7), c.numbered_flow(3)
    controller.send(*flows)
    assert "dl_dst=00:00:00:00:00:01 reason=hard" in str(controller.next(c.FLOW_REMOVED))
    (removed,) = controller.ask(flow_mod(match(), command=3))
    assert "dl_dst=00:00:00:00:00:02 reason=delete table_id=0 cookie:0x7" in str(removed)


def test_ports_are_reported_as_they_come_change_and_go(net, switch, site):
    (controller,) = connect(switch, site)

    def reported(*words):
        return any(all(word in text for word in words) for text in map(str, controller))

    net.links[0].down()
    assert reported("MOD: 1(p1)", "LINK_DOWN")
    switch.interfaces.set("p2", openflow_port=9)
    assert reported("DEL: 2(p2)")
    assert reported("ADD: 9(p2)", "LIVE")
    site.ofctl("mod-port", "9", "no-forward")
    assert reported("MOD: 9(p2)", "NO_FWD")


def test_a_new_master_makes_the_old_one_a_slave(switch, site):
    old, new = connect(switch, site, 2)
    assert "role=primary generation_id=5" in str(*old.ask(c.role(c.MASTER, 5)))
    assert "OFPRRFC_STALE" in str(*new.ask(c.role(c.MASTER, 4)))
    new.ask(c.role(c.MASTER, 6))
    assert [each.role for each in switch.status().openflow.controllers] == ["slave", "master", None]

    for change in (c.numbered_flow(1), TO_CONTROLLER, message(c.SET_CONFIG, pack("HH", 1, 0))):
        assert "OFPBRC_IS_SECONDARY" in str(*old.ask(change))
    new.send(TO_CONTROLLER)
    packet_in(new)
    assert [each.type for each in old.ask(c.ALL_FLOWS)] == [c.MULTIPART_REPLY]
    assert not old.ask(c.role(c.EQUAL), c.numbered_flow(1))[1:]
    assert switch.flows.count() == 1


def test_each_connection_chooses_its_asynchronous_messages(switch, site):
    deaf, keen = connect(switch, site, 2)
    assert deaf.ask(message(c.GET_ASYNC))[0].body == pack("6I", 3, 0, 7, 7, 15, 0)
    deaf.ask(message(c.SET_ASYNC, bytes(24)))
    keen.ask(c.role(c.SLAVE), message(c.SET_ASYNC, pack("6I", 0, 7, 0, 0, 0, 0)))

    deaf.send(c.packet_out(FRAME, tlv(24), output(1)))  # decrements the TTL

    assert "(via invalid_ttl)" in str(packet_in(keen))
    assert deaf.ask() == []


def test_a_silent_controller_is_probed_dropped_and_called_again(switch, site):
    address, accept = site.controller()
    switch.openflow.set(controllers=[address], inactivity_probe=0.1)
    silent = accept()
    assert [each.type for each in iter(silent.read, None)] == [c.ECHO_REQUEST]
    wait_until(lambda: first(switch).error == "it did not answer", "the cause")
    assert f"the controller {address} is not connected: it did not answer" in switch.status().warnings[0]

    switch.openflow.set(inactivity_probe=600)
    accept().ask()
    assert (first(switch).connections, first(switch).connected, switch.status().warnings) == (2, 1, ())


@pytest.mark.parametrize("fail_mode", ["standalone", "secure"])
def test_without_its_controller_only_a_standalone_switch_routes(net, switch, site, fail_mode):
    a = net.nodes["a"]
    switch.addresses.add("10.0.0.254/24", dev="p1")
    (controller,) = connect(switch, site, fail_mode=fail_mode)
    controller.ask(c.MISS_TO_CONTROLLER)
    site.call().ask(c.numbered_flow(1))
    assert not a.ping("10.0.0.254", timeout=0.1)

    switch.openflow.set(inactivity_probe=0.1)
    controller.close()

    if fail_mode == "standalone":
        wait_until(lambda: switch.status().openflow.standalone, "the switch to fall back")
        wait_until(lambda: a.ping("10.0.0.254"), "the router to answer")
        assert [flow.owner for flow in switch.flows] == ["openflow"]
    else:
        wait_until(lambda: not first(switch).connected, "the connection to end")
        assert not a.ping("10.0.0.254", timeout=0.5)
        assert (switch.flows.count(), switch.status().openflow.standalone) == (2, False)


def test_a_controller_that_is_soon_back_finds_its_flows(switch, site):
    address, accept = site.controller()
    switch.openflow.set(controllers=[address])
    controller = accept()
    controller.ask(c.numbered_flow(1))
    controller.close()
    accept().ask()
    assert switch.flows.count() == 1
    switch.openflow.set(controllers=[])
    assert (switch.flows.count(), switch.status().openflow.standalone) == (0, True)


def test_a_stalled_controller_loses_packet_ins_and_holds_up_nobody(switch, site):
    stalled, other = site.call(), site.call()
    stalled.ask()
    other.ask(message(c.SET_ASYNC, bytes(24)))
    large = c.packet_out(FRAME.ljust(1400, b"\0"), output(c.CONTROLLER))

    wait_until(lambda: not other.ask(large * 100) and first(switch).lost_packet_ins, "packet-ins to be lost")

    assert first(switch).packet_ins * len(large) < 4 * session.PACKET_IN_BACKLOG + (1 << 20)
    assert c.FEATURES_REPLY in {each.type for each in stalled.ask(message(c.FEATURES))}


def test_a_controller_that_does_not_read_its_replies_is_not_read_either(switch, site):
    stalled = site.call()
    stalled.send(c.multipart(12) * 1000)  # which would draw 200 MB
    wait_until(lambda: first(switch).received > 3, "the first replies")
    other = site.call()
    for _ in range(100):  # each of which gives the stalled connection a turn
        other.ask()
    assert first(switch).received < 100 + 30


def test_flows_can_change_while_a_controller_is_slow_to_read_their_dump(switch, site):
    slow = site.call()
    actions = apply(*[output(1)] * 100)
    slow.ask(*(c.numbered_flow(n, actions) for n in range(2000)))  # three megabytes
    slow.send(c.ALL_FLOWS)
    slow.next(c.MULTIPART_REPLY)

    switch.flows.flush()

    rest = slow.ask()
    assert rest[-1].body[2:4] == b"\0\0"  # the last part
    assert sum(len(each.body) for each in rest) < 1500 * len(actions)


def test_a_wildcard_holds_the_lock_only_for_the_flows_that_it_takes(switch, site, monkeypatch):
    caller, takes, under_lock = site.call(), Selection.takes, []
    caller.ask(*(c.numbered_flow(n, cookie=n) for n in range(600)))

    def watched(selection, flow):
        under_lock.extend([flow.cookie] * switch._engine._lock._is_owned())
        return takes(selection, flow)

    monkeypatch.setattr(Selection, "takes", watched)
    aggregate = c.multipart(2, c.ALL_FLOWS[16:48] + match(oxm(3, (3).to_bytes(6))))
    refusal, total = caller.ask(
        c.numbered_flow(1, command=3),
        c.numbered_flow(2, apply(output(2)), command=1),
        c.numbered_flow(4, tlv(1, bytes(4)), command=1),  # goes to its own table
        aggregate,
    )
    assert under_lock == [1, 2, 4, 3]
    assert ("BAD_TABLE_ID" in str(refusal), "flow_count=1" in str(total)) == (True, True)
    assert (switch.flows.count(), switch.flows.count(out_port=2)) == (599, 1)


def test_a_large_deletion_takes_turns_and_never_uncovers_a_flow(switch, site, monkeypatch):
    switch.flows.sync(Flow(match="", priority=n * 7 % 601, actions="drop") for n in range(601))
    commit, turns = Switch.commit, []

    def watched(self):
        turns.append([step.old.value.priority for step in self.ledger.journal])
        commit(self)

    monkeypatch.setattr(Switch, "commit", watched)
    site.call().ask(flow_mod(match(), command=3))

    assert [priority for turn in turns for priority in turn] == [*range(601)]
    assert max(map(len, turns)) == 128


def test_a_controller_that_would_miss_a_removal_is_dropped(switch, site, monkeypatch):
    monkeypatch.setattr(session, "MAX_BACKLOG", 1000)
    stalled, other = site.call(), site.call()
    stalled.ask()
    other.ask(message(c.SET_ASYNC, bytes(24)))
    churn = b"".join(c.numbered_flow(n, flags=1) for n in range(100)) + flow_mod(match(), command=3)
    wait_until(lambda: not other.ask(churn) and first(switch).error, "the connection to end")
    assert first(switch).error.endswith("unread")


def test_a_flood_leaves_room_for_routes_packets_and_other_controllers(net, switch, site):
    flooder, other, ended = site.call(), site.call(), threading.Event()
    assert not other.ask(flow_mod(match(), apply(output(0xFFFF_FFFC)), priority=0))  # to all ports
    flows = b"".join(c.numbered_flow(n) for n in range(1000))

    def flood():
        with suppress(OSError):
            while not ended.is_set():
                flooder.send(flows)

    (thread := threading.Thread(target=flood)).start()
    try:
        wait_until(lambda: first(switch).received > 1000, "the flood")
        for n in range(10):
            switch.routes.add(f"192.0.2.{n}/32", type="blackhole")
            assert other.ask(message(c.FEATURES))
        wait_until(lambda: net.nodes["a"].ping("10.0.0.2"), "a ping")
        assert thread.is_alive()
    finally:
        ended.set()
        thread.join()
    flooder.ask()
    assert sum(len(each.body) - 8 for each in other.ask(c.ALL_FLOWS)) == 1000 * 64 + 80


def test_callers_are_limited(switch, site, monkeypatch):
    monkeypatch.setattr(transport, "MAX_CALLERS", 2)
    for _ in range(2):
        site.call().ask()
    with socket.socket(socket.AF_UNIX) as third:
        third.connect(site.address.removeprefix("unix:"))
        assert third.recv(8) == b""


def test_a_stranger_makes_way_for_the_next_caller(switch, site, monkeypatch):
    monkeypatch.setattr(transport, "MAX_CALLERS", 1)
    files, port = site.certify("both"), c.free_port()
    switch.openflow.set(listen=f"ssl:127.0.0.1:{port}", **files)
    with socket.create_connection(("127.0.0.1", port)):
        options = " ".join(c.tls_options(files))
        assert site.ofctl(f"{options} get-frags", address=switch.openflow.get().listen) == ["normal"]
