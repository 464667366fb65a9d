"""Where a drawing puts its nodes. Points are complex numbers, and a link is about 1 long.

The same network, made in the same order, always gets the same places.
"""

import cmath
import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

Graph = dict[str, list[str]]  # each node's neighbours
Places = dict[str, complex]

_ROW = 6  # a longer line of nodes is folded into rows
_LEAF_SPACING = 0.35
_WIDEST_STEP = math.radians(40)  # between leaves; wider fans reach into their neighbours'
_ROUNDS = 200


def place(nodes: Sequence[str], links: Iterable[tuple[str, str]]) -> Places:
    graph: Graph = {node: [] for node in nodes}
    for one, other in links:
        if one != other and other not in graph[one]:
            graph[one].append(other)
            graph[other].append(one)
    islands: list[Places] = []
    for node in nodes:
        if not any(node in island for island in islands):
            reached = _distances(graph, node, {})
            islands.append(_island({each: graph[each] for each in nodes if each in reached}))
    return _side_by_side(islands)


def _island(graph: Graph) -> Places:
    """Places the nodes that have several neighbours, and then fans the others out around them."""
    inner = [node for node in graph if len(graph[node]) > 1] or [next(iter(graph))]
    leaves = {node: [each for each in graph[node] if each not in inner] for node in inner}
    core = {node: [each for each in graph[node] if each in leaves] for node in inner}
    radii = {node: max(1, _LEAF_SPACING * len(graph[node]) / math.tau) for node in inner}
    room = {node: _room(len(core[node]), len(leaves[node]), radii[node]) for node in inner}
    places = _line(core, room) or _upright(core, _relax(core, room))
    for node in inner:
        _fan_out(places, node, core[node], leaves[node], radii[node])
    return places


def _room(inner: int, leaves: int, radius: float) -> float:
    """How much a node lengthens its links, so that its leaves keep clear of its neighbours and theirs."""
    if leaves > 2:
        return radius - 0.3
    return 0.4 if leaves and inner > 2 else 0


def _distances(graph: Graph, start: str, room: dict[str, float]) -> dict[str, float]:
    found: dict[str, float] = {}
    queue = [(0.0, start)]
    while queue:
        distance, node = heapq.heappop(queue)
        if node not in found:
            found[node] = distance
            for each in graph[node]:
                heapq.heappush(queue, (distance + 1 + room.get(node, 0) + room.get(each, 0), each))
    return found


def _line(graph: Graph, room: dict[str, float]) -> Places | None:
    """A graph that is a line runs from left to right, and if it is long winds back and forth."""
    ends = [node for node in graph if len(graph[node]) < 2]
    if not ends or any(len(neighbours) > 2 for neighbours in graph.values()):
        return None
    along = _distances(graph, ends[0], room)
    if len(graph) <= _ROW:
        return {node: complex(distance) for node, distance in along.items()}
    width, step = max(_ROW, math.isqrt(2 * len(graph))), 1 + 2 * max(room.values())
    places = {}
    for number, node in enumerate(along):
        row, column = divmod(number, width)
        places[node] = complex(width - 1 - column if row % 2 else column, 1.4 * row) * step
    return places


def _relax(graph: Graph, room: dict[str, float]) -> Places:
    """Stress majorisation (Gansner, Koren and North, 2004): distances come to match those along links."""
    rows = [[found[each] for each in graph] for found in (_distances(graph, node, room) for node in graph)]
    if sum(map(len, graph.values())) == 2 * (len(graph) - 1):
        _, centre = min(zip(map(max, rows), graph, strict=True))
        tree = dict(_branches(graph, centre, None, 0, 0, math.tau))
        points = [tree[node] for node in graph]
    else:
        points = _first_guess(rows)
    weights = [[distance and distance**-2 for distance in row] for row in rows]
    for _ in range(_ROUNDS):
        moved = 0.0
        for at, point in enumerate(points):
            wishes = (
                weight * (other + distance * (point - other) / (abs(point - other) or 1))
                for other, distance, weight in zip(points, rows[at], weights[at], strict=True)
            )
            points[at] = sum(wishes) / sum(weights[at])
            moved = max(moved, abs(points[at] - point))
        if moved < 1e-4:
            break
    # Stress shortens some links, and each must have room for its labels.
    places = dict(zip(graph, points, strict=True))
    lengths = sorted(abs(places[node] - places[each]) for node in graph for each in graph[node])
    return {node: point / max(lengths[0], 0.6) for node, point in places.items()}


def _branches(
    tree: Graph, node: str, parent: str | None, depth: int, start: float, wedge: float
) -> Iterator[tuple[str, complex]]:
    """A first guess for a tree, in which each branch keeps to a wedge of its own."""
    yield node, cmath.rect(2 * depth, start + wedge / 2)
    children = [each for each in tree[node] if each != parent]
    for number, child in enumerate(children):
        share = wedge / len(children)
        yield from _branches(tree, child, node, depth + 1, start + number * share, share)


def _first_guess(distances: list[list[float]]) -> list[complex]:
    """Classical scaling, which has no tangles for the relaxation to get stuck in."""
    count = len(distances)
    axes: list[list[float]] = []
    for seed in (1, 2):
        axis = [math.sin(seed * (at + 1) ** 2) for at in range(count)]
        for _ in range(30):  # power iteration, on the centred squares of the distances
            axis = [-sum(d * d * x for d, x in zip(row, axis, strict=True)) for row in distances]
            for other in ([count**-0.5] * count, *axes):
                shared = math.fsum(x * y for x, y in zip(axis, other, strict=True))
                axis = [x - shared * y for x, y in zip(axis, other, strict=True)]
            size = math.hypot(*axis) or 1
            axis = [x / size for x in axis]
        axes.append(axis)
    # Nodes with the same neighbours would start at one point, and never part.
    return [count * complex(x, y) + cmath.rect(0.05, at) for at, (x, y) in enumerate(zip(*axes, strict=True))]


def _upright(graph: Graph, places: Places) -> Places:
    """Turns them to make the most links level or plumb, then the picture wide, with the first node first."""
    links = [places[each] - places[node] for node in graph for each in graph[node]]
    first = next(iter(places.values()))

    def merit(turn: complex) -> tuple[int, float, float, float]:
        square = sum(abs(math.sin(2 * cmath.phase(link * turn))) < 0.03 for link in links)
        corner, size = _box([point * turn for point in places.values()])
        offset = first * turn - corner
        return square, -round(size.imag, 1), -round(offset.real, 1), -round(offset.imag, 1)

    turn = max((abs(link) / link * quarter for link in links[:100] if link for quarter in (1, 1j)), key=merit)
    return {node: point * turn for node, point in places.items()}


def _fan_out(places: Places, node: str, inner: list[str], leaves: list[str], radius: float) -> None:
    """Spreads a node's leaves over the gaps between its other links, preferring wide and empty ones."""
    centre = places[node]
    if not inner:
        for number, leaf in enumerate(leaves):
            start = math.pi if len(leaves) > 1 else 0
            places[leaf] = centre + cmath.rect(radius, start + math.tau * number / len(leaves))
        return
    taken = sorted(cmath.phase(places[each] - centre) for each in inner)
    gaps: dict[tuple[float, float], list[str]] = {
        gap: [] for gap in itertools.pairwise([*taken, taken[0] + math.tau])
    }

    def spots(gap: tuple[float, float], count: int) -> list[complex]:
        step = min((gap[1] - gap[0]) / (count + 1), _WIDEST_STEP)
        first = (gap[0] + gap[1] - step * (count - 1)) / 2
        return [centre + cmath.rect(radius, first + step * number) for number in range(count)]

    def merit(gap: tuple[float, float]) -> tuple[float, float]:
        count = len(gaps[gap]) + 1
        others = [point for each, point in places.items() if each != node]
        clearance = min(abs(spot - point) for spot in spots(gap, count) for point in others)
        angle = (gap[1] - gap[0]) / (count + 1)
        return round(min(clearance, angle, 1), 2), round(angle, 2)

    for leaf in leaves:
        gaps[max(gaps, key=merit)].append(leaf)
    for gap, chosen in gaps.items():
        places.update(zip(chosen, spots(gap, len(chosen)), strict=True))


def _box(points: Sequence[complex]) -> tuple[complex, complex]:
    """Its top left corner and its size."""
    corner = complex(min(point.real for point in points), min(point.imag for point in points))
    return corner, complex(max(point.real for point in points), max(point.imag for point in points)) - corner


def _side_by_side(islands: list[Places]) -> Places:
    boxes = [_box([*island.values()]) for island in islands]
    width = max([_ROW - 2, *(size.real for _, size in boxes)])
    places: Places = {}
    left = top = bottom = 0.0
    for island, (corner, size) in zip(islands, boxes, strict=True):
        if left + size.real > width:
            left, top = 0, bottom + 0.6
        places |= {node: point - corner + complex(left, top) for node, point in island.items()}
        left, bottom = left + size.real + 0.6, max(bottom, top + size.imag)
    return places
