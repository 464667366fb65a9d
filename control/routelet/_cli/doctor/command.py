"""`doctor`: its words and its report."""

from routelet._cli.doctor import Machine, examine
from routelet._cli.invocation import Invocation
from routelet._formats.ip.words import Words
from routelet.config import load
from routelet.model._display import printable


def doctor(words: Words, invocation: Invocation) -> int:
    invocation.allow()
    path = words.take("a file") if words else None
    words.end()
    findings = examine(Machine(), None if path is None else load(path))
    if invocation.json:
        invocation.print_json({"findings": [finding._asdict() for finding in findings]})
    else:
        for level, topic, text, advice in findings:
            print(f"{level:8}{topic}: {printable(text)}")
            if advice:
                print(f"{'':8}to do: {printable(advice)}")
    return int(any(finding.level == "error" for finding in findings))
