"""The README's chart."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmark.harness import OURS, rounded

_OUR_COLOUR, _PEER_COLOUR = "#1f6fb2", "#a9b0b8"
_COLUMNS = 3


def draw(results: dict[str, dict[str, float]], path: Path) -> None:
    """`results` has records per second, by workload and loader. Each panel has its own scale."""
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    figure.suptitle("Records per second on 2 cores, each peer at its best setting")
    panels = figure.subplots(-(-len(results) // _COLUMNS), _COLUMNS).ravel()
    for panel in panels[len(results) :]:
        panel.remove()
    for panel, (title, speeds) in zip(panels, results.items(), strict=False):
        colours = [_OUR_COLOUR if name == OURS.loader else _PEER_COLOUR for name in speeds]
        bars = panel.barh(list(speeds), list(speeds.values()), color=colours)
        labels = list(map(rounded, speeds.values()))
        panel.bar_label(bars, labels, padding=3, fontsize=8)
        panel.set_title(title, loc="left", fontsize=10)
        panel.set(xticks=[], xlim=(0, 1.3 * max(speeds.values())), frame_on=False)
        panel.set_ylim(max(map(len, results.values())) - 0.5, -0.5)  # Bars are all as thick.
        panel.tick_params(length=0, labelsize=8)
    figure.savefig(path, dpi=110)
