"""`routelet bench lookup`, on tables small enough for a test. Its figures are not judged here."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import closing
from ipaddress import ip_address, ip_network
from xml.etree import ElementTree

import pytest

from routelet import RouterError
from routelet._cli.bench.lookup import contenders, main, workloads
from routelet._cli.bench.lookup.race import BURST, Effort, Race
from routelet._cli.bench.lookup.results import Results
from routelet._protocol.batch import unpack_prefixes
from routelet.model._route import ENGINES

BRIEFLY = ["--rounds", "1", "--slice", "0.01"]
EFFORT = Effort(rounds=1, slice=1e-5, patience=60)
ON_THE_CPU = set(ENGINES) - {"auto", "gpu"}


def bench(*words, under=()):
    command = [*under, sys.executable, "-m", "routelet", "bench", "lookup", *BRIEFLY, *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def names(rows, **wanted):
    """The tables that have such a row, whichever of their lookup functions it is for."""
    return {row["contender"].split()[0] for row in rows if wanted.items() <= row.items()}


def addresses(workload, kind, count=500):
    keys, size = workload.keys(kind), workloads.KEY_SIZE[workload.version]
    return [ip_address(workloads.address(keys[at * size : (at + 1) * size])) for at in range(count)]


def small(version):
    return next(workloads.internet(version, None, [300]))


@pytest.mark.root
@pytest.mark.slow
def test_every_contender_agrees_and_is_measured_and_drawn(tmp_path):
    plot = tmp_path / "plot.svg"
    results = json.loads(bench("--max-routes", "200", "--addresses", "in-prefix", "--json", "--plot", plot))

    assert [row for row in results["left_out"] if not row["contender"].endswith("avx512")] == []
    ipv4 = ON_THE_CPU | {"rte_lpm", "rte_fib", "rte_fib/16"}
    ipv6 = ON_THE_CPU - {"dir24_8"} | {"rte_fib6", "rte_fib6/16"}
    for workload, family, expected in [
        ("internet", "inet", ipv4),
        ("internet", "inet6", ipv6),
        ("hosts 1/16", "inet", ipv4),
        ("rules", "inet6", {"auto"}),
    ]:
        where = {"workload": workload, "family": family, "routes": 200}
        assert names(results["lookups"], batch=BURST, **where) == expected
        assert names(results["lookups"], batch=1, **where) == expected | {"linux"}
        assert names(results["tables"], **where) == expected | {"linux"}
    assert {row["rules"] for row in results["lookups"]} == {0, 1, 10, 100}
    batches = {row["contender"] for row in results["lookups"] if row["workload"] == "batches"}
    assert batches == {"auto", "gpu", "gpu overlapped"}
    depths = {
        row["contender"]: row["max_depth"] for row in results["tables"] if row["workload"] == "hosts 1/1"
    }
    assert (depths["dir24_8"], depths["trie256"], depths["rte_fib"]) == (2, 4, None)
    assert {"linux", "trie256", "rte_fib", "mean depth", "rules"} <= {
        *ElementTree.parse(plot).getroot().itertext()
    }


@pytest.mark.root
def test_a_table_from_a_file_is_printed_and_without_privilege_the_kernel_is_left_out(tmp_path):
    table = tmp_path / "table.txt"
    table.write_text("::/0\nfe80::/64\n2001:db8::/32\n2001:db8:7::/48\n192.0.2.0/24\n")
    unprivileged = ["setpriv", "--bounding-set=-all"]
    lines = bench(table, "-6", "--only", "internet", "--max-routes", "9", under=unprivileged).splitlines()

    heading = lines.index("IPv6, internet: ns a lookup, zipf, 64 at a time")
    assert lines[heading + 1].split() == ["routes", "2", "9"]
    assert "linux is left out at 2, 9 routes: it needs root, for a network namespace and BPF" in lines
    assert not any("IPv4" in line for line in lines)


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("rules", [0, 20])
def test_the_answers_that_are_compared_are_the_longest_matches(version, rules):
    workload = small(version)
    routes = sorted(unpack_prefixes(workload.records), key=lambda route: -route[0].prefixlen)
    routes[:0] = unpack_prefixes(workload.rules(rules))
    expected = [next(hop for dst, hop in routes if each in dst) for each in addresses(workload, "in-prefix")]

    with closing(contenders.engine("auto", workload).create()) as table:
        table.insert(workload.records)
        table.set_rules(workload.rules(rules))
        assert [*table.answer(workload.keys("in-prefix"), BURST)[: len(expected)]] == expected
    assert (0 in expected) == bool(rules)


def test_zipf_addresses_favour_the_first_routes_and_uniform_ones_fill_the_subnets():
    workload = workloads.hosts(4, 1024)
    hosts = [dst.network_address for dst, _ in unpack_prefixes(workload.records)]
    subnets = [ip_network(f"{first}.0.0.0/22") for first in (16, 64, 128, 192)]

    assert Counter(addresses(workload, "zipf", 5000)).most_common(1)[0][0] == hosts[0]
    assert max(Counter(addresses(workload, "in-prefix", 5000)).values()) < 25
    uniform = addresses(workload, "uniform", 5000)
    assert all(any(each in subnet for subnet in subnets) for each in uniform + hosts)
    assert sum(map(set(hosts).__contains__, uniform)) / len(uniform) == pytest.approx(1 / 4, abs=0.03)


class Forgetful:
    """A table that loses the last route of each insertion."""

    def __init__(self, workload):
        self._table = contenders.engine("trie256", workload).create()

    def insert(self, records):
        return self._table.insert(records[:-1])

    def __getattr__(self, name):
        return getattr(self._table, name)


def race_with_a_forgetful_table(ours):
    workload, results = workloads.hosts(1, 8), Results({})
    forgetful = contenders.Entrant("forgetful", lambda: Forgetful(workload), ours=ours)
    with Race(workload, EFFORT, results) as race:
        race.enter([contenders.engine("trie256", workload), forgetful])
        race.run(race.runners(BURST), "in-prefix")
    return results


def test_a_rival_with_a_wrong_answer_is_left_out_and_one_of_ours_stops_the_run():
    difference = r"gives next hop 0 for \d+\.0\.0\.[01], where trie256 gives 8"
    results = race_with_a_forgetful_table(ours=False)
    assert [row.contender for row in results.lookups] == ["trie256"]
    assert [row.reason.endswith("where trie256 gives 8") for row in results.left_out] == [True]
    with pytest.raises(RouterError, match=f"forgetful {difference}"):
        race_with_a_forgetful_table(ours=True)


def test_a_rival_that_fills_too_slowly_is_left_out():
    workload, results = workloads.hosts(1, 5000), Results({})
    ours = contenders.engine("trie256", workload)
    with Race(workload, EFFORT._replace(patience=1e-9), results) as race:
        race.enter([ours, ours._replace(name="slow", ours=False, optional=True)])

    assert [row.contender for row in results.tables] == ["trie256"]
    assert "over the first 4,096 routes" in results.left_out[0].reason


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--only internet,host", "'host' is not one of internet, hosts, rules"),
        ("--sizes 10,3000000", "3000000 is not from 1 to 2,000,000"),
        ("--slice nan", "nan is not from"),
        ("--plot plot.txt", "ends in .svg, .png or .pdf"),
        ("-6 --only hosts", "the host routes are IPv4"),
    ],
)
def test_bad_options_are_refused_before_any_work(words, complaint, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words.split(), json=False)
    assert complaint in capsys.readouterr().err
