"""`audit`: its words and its report."""

from routelet._cli.audit import Report
from routelet._cli.audit import audit as run_audit
from routelet._cli.invocation import Invocation, warn
from routelet._formats.ip.words import Keywords, UsageError, Words

_WORDS = Keywords({"vty": False, "vrf": True})


def audit(words: Words, invocation: Invocation) -> int:
    invocation.allow()
    if invocation.family:
        raise UsageError("an audit covers both families")
    directories = _directories(words)
    report = run_audit(invocation.backend, directories)
    if invocation.json:
        invocation.print_json(report._asdict() | {"differences": [d._asdict() for d in report.differences]})
    else:
        _print(report)
    return int(bool(report.differences) or not report.complete)


def _print(report: Report) -> None:
    for kind, table, vrf, dst, expected, found in report.differences:
        place = f" vrf {vrf}" * bool(vrf) + f" table {table}" * (table != "main")
        source, sink = ("the RIB has", "the lookup gives") if kind == "lookup" else ("FRR has", "the RIB has")
        print(f"{kind}: {dst}{place}: {source} {expected or 'no route'}, and {sink} {found or 'no route'}")
    in_frr = "" if report.frr_routes is None else f", selected by FRR: {report.frr_routes:,}"
    print(f"routes: {report.routes:,}{in_frr}, differences: {len(report.differences):,}")
    warn(report.warnings)


def _directories(words: Words) -> dict[str | None, str]:
    directories: dict[str | None, str] = {}
    while words:
        vrf = None
        if _WORDS.take(words, "word"):
            vrf = words.take("a name")
            if words.take("'vty DIRECTORY'") != "vty":
                raise UsageError(f"'vrf {vrf}' needs 'vty DIRECTORY' after it")
        # An unset shell variable must not stand for the default zebra.
        if not (directory := words.take("a directory")):
            raise UsageError("the directory after 'vty' is empty")
        if directories.setdefault(vrf, directory) != directory:
            raise UsageError(f"{directory!r} contradicts an earlier word")
    return directories
