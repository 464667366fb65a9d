"""How the demo looks."""

from rich.console import Console
from rich.text import Text

_ACTION_WIDTH = 34


class StepError(Exception):
    """A step did not turn out as the demo says. The screen has shown how."""


class Screen:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, soft_wrap=True)
        self._headings = 0

    def say(self, text: str) -> None:
        self._console.print(text)

    def heading(self, text: str) -> None:
        self._headings += 1
        self._console.print(f"\n{self._headings}. {text}", style="bold")

    def code(self, line: str) -> None:
        self._console.print(f"  >>> {line}", style="cyan")

    def check(self, as_expected: bool, action: str, outcome: str) -> None:
        """Shows what really happened, and ends the demo if it should not have."""
        mark = Text("ok ", "green") if as_expected else Text("FAILED", "bold red")
        self._console.print(Text.assemble("  ", mark, f" {action:{_ACTION_WIDTH}} ", outcome))
        if not as_expected:
            raise StepError
