"""A measured figure with its targets, and a run's figures as text and as a plot."""

import math
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    detail: str = ""
    must: float | None = None
    aim: float | None = None
    at_most: bool = False
    paired: bool = False  # it compares two processes, and so varies from one start to the next

    @classmethod
    def of_rates(cls, name, ratio, must=None, aim=None, more=""):
        detail = f"{ratio.ours:.1f} against {ratio.theirs:.1f} Mpps{more}"
        return cls(name, ratio.median, detail, must, aim, paired=True)

    @classmethod
    def of_starts(cls, figures):
        """The median one, with the sign test's confidence interval, which assumes nothing of the spread."""
        ranked, count = sorted(figures, key=lambda figure: figure.value), len(figures)

        def confidence(skipped):
            return 1 - 2 * sum(math.comb(count, below) for below in range(skipped + 1)) / 2**count

        skipped = max((each for each in range(count) if confidence(each) >= 0.95), default=0)
        middle, low, high = ranked[count // 2], ranked[skipped].value, ranked[-1 - skipped].value
        interval = f"{low:.2f} to {high:.2f} at {confidence(skipped):.0%} over {count} starts"
        return middle._replace(detail=f"{interval}; {middle.detail}") if count > 1 else middle

    @property
    def missed(self):
        return self.must is not None and (self.value > self.must if self.at_most else self.value < self.must)

    def __str__(self):
        target = "" if self.must is None else f"{'<=' if self.at_most else '>='} {self.must:g}"
        return f"{self.value:8.2f} {target:8} {'MISSED' * self.missed:6} {self.name} ({self.detail})"


def plot(runs, path):
    """`runs` has a list of figures for each table. Each that has a target is drawn against it."""
    import matplotlib.pyplot as plt

    runs = {table: [figure for figure in run if figure.must] for table, run in runs.items()}
    rows = [*zip(*runs.values(), strict=True)]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "routelet", "font.size": 9}
    canvas, axes = plt.subplots(
        len(rows), squeeze=False, figsize=(7, 0.5 * len(rows) + 0.5), layout="constrained"
    )
    for (axis,), figures in zip(axes, rows, strict=True):
        for place, (table, figure) in enumerate(zip(runs, figures, strict=True)):
            axis.bar_label(axis.barh(-place, figure.value, label=table), fmt="%.3g", label_type="center")
        first = figures[0]
        axis.axvline(first.must, color="black", label="target")
        axis.set_xlim(0, 1.05 * max(first.must, *(figure.value for figure in figures)))
        axis.set(xticks=[], yticks=[], frame_on=False)
        target = f"at {'most' if first.at_most else 'least'} {first.must:g}"
        axis.set_ylabel(f"{first.name}\n{target}", rotation=0, ha="right", va="center")
    canvas.legend(*axes[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    canvas.savefig(path, metadata={"Date": None})
