"""What a lab's drawing shows, read back from its SVG."""

import itertools
from xml.etree import ElementTree

import pytest

from routelet import InvalidError, MachineError
from routelet.lab import Lab
from routelet.lab._layout import place
from routelet.packet import udp

SVG = "{http://www.w3.org/2000/svg}"


def groups(drawing, kind):
    return ElementTree.fromstring(drawing).findall(f"{SVG}g[@class='{kind}']")


def texts(drawing, kind):
    return [[text.text for text in group.iter(f"{SVG}text")] for group in groups(drawing, kind)]


def points(line):
    return [complex(*map(float, pair.split(","))) for pair in line.get("points").split()]


def centre(rectangle):
    x, y, width, height = (float(rectangle.get(key)) for key in ("x", "y", "width", "height"))
    return pytest.approx(complex(x + width / 2, y + height / 2), abs=0.2)


def office(lab, **lan):
    r, s, a, b = lab.router("r"), lab.switch("s"), lab.host("a"), lab.host("b")
    lab.link(a.at("eth0", "10.0.0.2/24"), s.at("p1", vlan=10))
    lab.link(r.at("lan", "10.0.0.1/24", "2001:db8::1/64", **lan), s.at("p2", vlan=10, trunk=[20]))
    r.interfaces.add("guest", parent="lan", vlan=20, addresses=["10.0.20.1/24"])
    return a, lab.link(b.at("eth0", "10.0.1.2/24"), r.at("wan", "10.0.1.1/24"))


def test_it_shows_each_kind_of_node_with_interfaces_addresses_and_links_that_are_down(lab):
    office(lab)[1].down()
    drawing = lab.draw()
    assert [texts(drawing, kind) for kind in ("router", "switch", "host")] == [
        [["r"]],
        [["s"]],
        [["a"], ["b"]],
    ]
    assert texts(drawing, "link") == [
        ["eth0", "10.0.0.2/24", "p1", "vlan 10"],
        ["lan", "10.0.0.1/24", "2001:db8::1/64", "vlan 20 10.0.20.1/24", "p2", "vlan 10", "trunk 20"],
    ]
    assert texts(drawing, "link down") == [["down", "eth0", "10.0.1.2/24", "wan", "10.0.1.1/24"]]


def test_a_journey_runs_from_node_to_node(lab):
    a, _ = office(lab)
    drawing = lab.draw(journey=lab.trace(a, udp(dst="10.0.1.2")))
    legs = [points(line) for line in groups(drawing, "journey")[0].iter(f"{SVG}polyline")]
    hosts = [centre(group.find(f"{SVG}rect")) for group in groups(drawing, "host")]
    assert [legs[0][0], legs[-1][-1]] == hosts
    assert [leg[-1] for leg in legs[:-1]] == [leg[0] for leg in legs[1:]] != []
    assert texts(drawing, "ending received") == [["received by b"]]


def test_a_lost_packet_ends_where_it_is_lost_and_says_why(lab):
    a, wan = office(lab)
    at_router = lab.draw(journey=lab.trace(a, udp(dst="203.0.113.9")))
    assert texts(at_router, "ending drop")[0][0].startswith("dropped at r, no_route")

    wan.set(loss=1)
    on_link = lab.draw(journey=lab.trace(a, udp(dst="10.0.1.2")))
    assert "link_loss" in texts(on_link, "ending drop")[0][0]
    course = points(groups(on_link, "link")[-1].find(f"{SVG}polyline"))
    assert centre(groups(on_link, "ending drop")[0].find(f"{SVG}rect")) == (course[1] + course[2]) / 2


def test_a_description_stays_text(lab):
    office(lab, description="</title><script>&\u202e")
    drawing = lab.draw()
    assert "<script" not in drawing
    assert groups(drawing, "link")[1][0].text == r"r.lan </title><script>&\u202e to s.p2"


def test_the_same_lab_gives_the_same_file_and_notebook_picture(lab, tmp_path):
    office(lab)
    with Lab(seed=5) as other:
        office(other)
        other.draw(tmp_path / "lab.svg")
    assert (tmp_path / "lab.svg").read_text() == lab._repr_svg_() == lab.draw()._repr_svg_()
    assert other._repr_svg_() is None


def test_odd_labs_are_drawn_too(lab):
    assert texts(lab.draw(), "router") == []
    one, two, _ = lab.router("one"), lab.router("two"), lab.host("alone")
    for n in range(3):
        lab.link(one.at(f"eth{n}"), two.at(f"eth{n}"))
    lab.link(one.at("out"), one.at("in"))
    one.interfaces.delete("eth0")
    one.interfaces.set("eth1", up=False)
    drawing = lab.draw()
    assert [each[0] for each in texts(drawing, "link")] == ["eth0 (gone)", "eth1 (down)", "eth2", "out"]
    assert len({group[1].get("points") for group in groups(drawing, "link")}) == 4


def test_bad_arguments_are_named(lab, tmp_path):
    with Lab() as other:
        foreign = other.trace(office(other)[0], udp(dst="10.0.1.2"))
    for journey in (foreign, foreign.hops[2].trace):
        with pytest.raises(InvalidError, match="journey"):
            lab.draw(journey=journey)
    with pytest.raises(MachineError, match="cannot write"):
        lab.draw(tmp_path / "missing" / "lab.svg")


def with_hosts(links):
    return [*links, *((n, f"h{n}") for n in sorted({n for link in links for n in link}))]


SHAPES = {
    "line": with_hosts([(n, n + 1) for n in range(49)]),
    "ring": with_hosts([(n, (n + 1) % 50) for n in range(50)]),
    "square": [(n, (n + 1) % 4) for n in range(4)],
    "star": [(0, n) for n in range(1, 50)],
    "tree": [((n - 1) // 3, n) for n in range(1, 40)],
    "grid": with_hosts([(n, n + 1) for n in range(49) if n % 7 < 6] + [(n, n + 7) for n in range(42)]),
    "islands": [(2 * n, 2 * n + 1) for n in range(10)],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_nodes_keep_apart_and_links_do_not_cross(shape):
    links = [(str(one), str(other)) for one, other in SHAPES[shape]]
    at = place([*dict.fromkeys(itertools.chain(*links))], links)

    def parts(link, other):
        start, way = at[link[0]], at[link[1]] - at[link[0]]
        return ((at[other[0]] - start) / way).imag * ((at[other[1]] - start) / way).imag < -1e-6

    assert min(abs(one - other) for one, other in itertools.combinations(at.values(), 2)) > 0.3
    assert [(a, b) for a, b in itertools.combinations(links, 2) if parts(a, b) and parts(b, a)] == []
