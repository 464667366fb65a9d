"""What a lab's drawing shows, read back from its SVG."""

import itertools
import re
from xml.etree import ElementTree

import pytest

from routelet import InvalidError, MachineError
from routelet.lab import Lab
from routelet.packet import udp

SVG = "{http://www.w3.org/2000/svg}"


def groups(drawing, kind):
    return ElementTree.fromstring(drawing).findall(f".//{SVG}g[@class='{kind}']")


def texts(drawing, kind):
    return [[text.text for text in group.iter(f"{SVG}text")] for group in groups(drawing, kind)]


def caption(drawing):
    return " ".join(text.text for text in groups(drawing, "graph")[0].findall(f"{SVG}text"))


def course(edge):
    """The first and the last point of its line."""
    points = re.findall(r"(-?[\d.]+),(-?[\d.]+)", edge.find(f"{SVG}path").get("d"))
    return tuple(complex(float(x), float(y)) for x, y in (points[0], points[-1]))


def arrows(drawing):
    """The ends that each arrow points from and to."""
    found = set()
    for edge in groups(drawing, "edge link"):
        if (head := edge.find(f"{SVG}polygon")) is not None:
            point = complex(*map(float, head.get("points").split()[0].split(",")))
            start, end = course(edge)
            ends = tuple(edge[0].text.split("--"))
            found.add(ends if abs(point - end) < abs(point - start) else ends[::-1])
    return found


def office(lab, **lan):
    r, s, a, b = lab.router("r"), lab.switch("s"), lab.host("a"), lab.host("b")
    lab.link(a.at("eth0", "10.0.0.2/24"), s.at("p1", vlan=10))
    lab.link(r.at("lan", "10.0.0.1/24", "2001:db8::1/64", **lan), s.at("p2", vlan=10, trunk=[20]))
    r.interfaces.add("guest", parent="lan", vlan=20, addresses=["10.0.20.1/24"])
    return a, lab.link(b.at("eth0", "10.0.1.2/24"), r.at("wan", "10.0.1.1/24"))


def test_it_shows_each_kind_of_node_with_interfaces_addresses_and_links_that_are_down(lab):
    office(lab)[1].down()
    drawing = lab.draw()
    kinds = [sorted(texts(drawing, f"node {kind}")) for kind in ("router", "switch", "host")]
    assert kinds == [[["r"]], [["s"]], [["a"], ["b"]]]
    assert sorted(texts(drawing, "node end")) == [
        ["eth0", "10.0.0.2/24"],
        ["eth0", "10.0.1.2/24"],
        ["lan", "10.0.0.1/24", "2001:db8::1/64", "vlan 20 10.0.20.1/24"],
        ["p1", "vlan 10"],
        ["p2", "vlan 10", "trunk 20"],
        ["wan", "10.0.1.1/24"],
    ]
    down = {edge[0].text for edge in groups(drawing, "edge link down")}
    assert down == {"b--b eth0", "b eth0--r wan", "r--r wan"}
    assert ["down"] in texts(drawing, "edge link down")


def test_a_journey_runs_from_node_to_node(lab):
    a, _ = office(lab)
    drawing = lab.draw(journey=lab.trace(a, udp(dst="10.0.1.2")))
    assert arrows(drawing) == {("a eth0", "s p1"), ("s p2", "r lan"), ("r wan", "b eth0")}
    assert ["b", "✓"] in texts(drawing, "node host")
    assert caption(drawing) == "received by b"


def test_a_lost_packet_ends_where_it_is_lost_and_says_why(lab):
    a, wan = office(lab)
    at_router = lab.draw(journey=lab.trace(a, udp(dst="203.0.113.9")))
    assert caption(at_router).startswith("dropped at r, no_route")
    assert texts(at_router, "node router") == [["r", "✗"]]

    wan.set(loss=1)
    on_link = lab.draw(journey=lab.trace(a, udp(dst="10.0.1.2")))
    assert "link_loss" in caption(on_link)
    assert [edge[0].text for edge in groups(on_link, "edge link") if "✗" in edge.itertext()] == [
        "b eth0--r wan"
    ]


def test_a_description_stays_text(lab):
    office(lab, description='</title><script>&amp;\u202e"];')
    drawing = lab.draw()
    assert "<script" not in drawing
    links = ElementTree.fromstring(drawing).iter(f"{SVG}a")
    tooltips = [each.get("{http://www.w3.org/1999/xlink}title") for each in links]
    assert r'r.lan </title><script>&amp;\u202e"];' in tooltips


def test_the_same_lab_gives_the_same_file_and_notebook_picture(lab, tmp_path):
    office(lab)
    with Lab(seed=5) as other:
        office(other)
        other.draw(tmp_path / "lab.svg")
    assert (tmp_path / "lab.svg").read_text() == lab._repr_svg_() == lab.draw()._repr_svg_()
    assert other._repr_svg_() is None


def test_odd_labs_are_drawn_too(lab):
    assert texts(lab.draw(), "node router") == []
    one, two, _ = lab.router("one"), lab.router("two"), lab.host("alone")
    for n in range(3):
        lab.link(one.at(f"eth{n}"), two.at(f"eth{n}"))
    lab.link(one.at("out"), one.at("in"))
    one.interfaces.delete("eth0")
    one.interfaces.set("eth1", up=False)
    drawing = lab.draw()
    names = {each[0] for each in texts(drawing, "node end")}
    assert names == {"eth0 (gone)", "eth1 (down)", "eth0", "eth1", "eth2", "out", "in"}
    assert len({course(edge) for edge in groups(drawing, "edge link")}) == 3 * len(lab.links)


def test_a_machine_without_graphviz_is_told_to_install_it(lab, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MachineError, match="install the package graphviz"):
        lab.draw()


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
    "line": with_hosts([(n, n + 1) for n in range(19)]),
    "ring": with_hosts([(n, (n + 1) % 50) for n in range(50)]),
    "square": [(n, (n + 1) % 4) for n in range(4)],
    "star": [(0, n) for n in range(1, 50)],
    "tree": [((n - 1) // 3, n) for n in range(1, 40)],
    "grid": [(n, n + 1) for n in range(49) if n % 7 < 6] + [(n, n + 7) for n in range(42)],
    "islands": [(2 * n, 2 * n + 1) for n in range(10)],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_links_do_not_cross(lab, shape):
    nodes = {name: lab.host(str(name)) for name in dict.fromkeys(itertools.chain(*SHAPES[shape]))}
    for one, other in SHAPES[shape]:
        lab.link(nodes[one].at(f"to{other}"), nodes[other].at(f"to{one}"))
    lines = [course(edge) for edge in groups(lab.draw(), "edge link")]

    def parts(line, other):
        start, way = line[0], line[1] - line[0]
        return ((other[0] - start) / way).imag * ((other[1] - start) / way).imag < -1e-6

    assert len(lines) == 3 * len(lab.links)
    assert [(a, b) for a, b in itertools.combinations(lines, 2) if parts(a, b) and parts(b, a)] == []
