"""How well labels are mixed over successive batches, in numbers and as pictures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from loader.records import Indices
from loader.util import extras, seeds

# The marks need no colour in a terminal, and the colours suit colour-blind readers.
_MARKS = "#.+o=x:%"
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999")
_BAR_WIDTH, _ROWS_SHOWN, _BATCHES_DRAWN, _NAME_CHARACTERS = 32, 16, 400, 30


def _same_label_chance(labels: Indices, size: int) -> float:
    """Return the chance that two records of one batch have the same label."""
    batches = np.arange(len(labels)) // size
    _, alike = np.unique(batches * (labels.max() + 1) + labels, return_counts=True)
    sizes = np.bincount(batches)
    return float((alike * (alike - 1)).sum() / (sizes * (sizes - 1)).sum())


@dataclass(frozen=True)
class LabelMix:
    labels: Indices  # Label 0 is the commonest.
    names: list[str]
    batch_size: int

    def perfectly_shuffled(self, seed: int = 0) -> "LabelMix":
        order = seeds.permutation(seeds.derive("perfect", seed), len(self.labels))
        return LabelMix(self.labels[order], self.names, self.batch_size)

    def clumping(self) -> float:
        """Return 0 on average for a perfect shuffle, and 1 for records sorted by label."""
        by_chance = _same_label_chance(self.labels, len(self.labels))
        at_most = _same_label_chance(np.sort(self.labels), self.batch_size)
        found = _same_label_chance(self.labels, self.batch_size)
        return max(0.0, (found - by_chance) / (at_most - by_chance)) if at_most > by_chance else 0.0

    def labels_per_batch(self) -> float:
        batches = np.arange(len(self.labels)) // self.batch_size
        return len(np.unique(batches * len(self.names) + self.labels)) / int(batches[-1] + 1)

    def legend(self) -> list[str]:
        shown = len(_MARKS) - (len(self.names) > len(_MARKS))
        names = [name if name.isprintable() and name else repr(name) for name in self.names[:shown]]
        others = [f"{len(self.names) - shown} others"] * (len(self.names) > shown)
        return [name[:_NAME_CHARACTERS] for name in names] + others

    def shares(self, most: int) -> dict[int, np.ndarray]:
        """Return the share of each legend entry in evenly spaced batches, by batch number."""
        count, entries = -(-len(self.labels) // self.batch_size), len(self.legend())
        shares = {}
        for number in np.linspace(0, count - 1, min(most, count)).round().astype(int).tolist():
            batch = self.labels[number * self.batch_size : (number + 1) * self.batch_size]
            counts = np.bincount(batch.clip(max=entries - 1), minlength=entries)
            shares[number] = counts / len(batch)
        return shares


def as_text(mix: LabelMix) -> list[str]:
    def bar(shares: np.ndarray) -> str:
        widths = np.diff((shares.cumsum() * _BAR_WIDTH).round().astype(int), prepend=0)
        return "".join(mark * width for mark, width in zip(_MARKS, widths.tolist(), strict=False))

    perfect = mix.perfectly_shuffled().shares(_ROWS_SHOWN)
    rows = [f"{n:>9,}  {bar(row)}  {bar(perfect[n])}" for n, row in mix.shares(_ROWS_SHOWN).items()]
    legend = "   ".join(f"{m} {name}" for m, name in zip(_MARKS, mix.legend(), strict=False))
    heading = f"{'batch':>9}  {'this shuffle':{_BAR_WIDTH}}  a perfect shuffle"
    return [heading, *rows, " " * 11 + legend]


def draw(mix: LabelMix, title: str, path: Path) -> None:
    figure = extras.imported("matplotlib.figure").Figure((9, 3.2), dpi=110, layout="constrained")
    panels = {title: mix, "A perfect shuffle": mix.perfectly_shuffled()}
    figure.subplots(1, 2, sharey=True)
    for axes, (heading, each) in zip(figure.axes, panels.items(), strict=True):
        shares = each.shares(_BATCHES_DRAWN)
        edges, rows = [*shares, max(shares) + 1], [*shares.values()]
        percents = 100 * np.array([*rows, rows[-1]]).T
        areas = axes.stackplot(edges, percents, colors=_COLOURS, step="post")
        axes.set(title=heading, xlabel=f"Batch of {mix.batch_size}")
        axes.set(xlim=(0, edges[-1]), ylim=(0, 100))
    figure.axes[0].set_ylabel("Share of the batch (%)")
    for text in figure.legend(areas, mix.legend(), loc="outside right center").get_texts():
        text.set_parse_math(False)
    figure.savefig(path)
