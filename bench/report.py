"""Draws the chart and writes the sweep's tables for the manual, from the benchmark's JSON files."""

import argparse
import json
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from bench.table import is_ours, show_seconds

Row = dict[str, Any]
Tables = dict[tuple[str, str], dict[str, Row]]
"""Rows by name, under their device and their table's title."""


class Headline(NamedTuple):
    table: str
    job: str
    peers: dict[str, str]
    """For each device that it is shown on."""


HEADLINES = [
    Headline("Building and generating, caches off", "Generating code", {"cpu": "loopy"}),
    Headline("Same schedule", "Kernels with a schedule", {"cpu": "loopy", "cuda": "loopy"}),
    Headline(
        "No schedule",
        "Kernels with none",
        {"cpu": "NumPy, Numba, Halide", "cuda": "CuPy, PyTorch"},
    ),
    Headline(
        "Gradient, flux and divergence",
        "Chains of constant operators",
        {"cpu": "GiMMiK, libxsmm, OpenBLAS", "cuda": "GiMMiK, cuBLAS"},
    ),
    Headline(
        "Streamed operators in float64",
        "One constant operator",
        {"cpu": "GiMMiK, libxsmm, OpenBLAS", "cuda": "GiMMiK, cuBLAS"},
    ),
    Headline(
        "Sparse products past the cache", "Sparse products", {"cpu": "MKL", "cuda": "cuSPARSE"}
    ),
    Headline("Products", "Matrix products", {"cpu": "OpenBLAS, MKL", "cuda": "cuBLAS"}),
    Headline("Split precision", "float32 products, split", {"cuda": "cuBLAS"}),
    Headline("The sweep", "The sweep, from Python", {"cpu": "various", "cuda": "various"}),
]
PANELS = {"cpu": "Two cores of Zen 5", "cuda": "One H100"}
SIZES = ("tiny", "usual", "tenfold")


def load(files: Iterable[Path]) -> Tables:
    """A later file's row replaces an earlier one of its name."""
    tables: Tables = {}
    for file in files:
        run = json.loads(file.read_text())
        for table in run["tables"]:
            rows = tables.setdefault((run["device"], table["title"]), {})
            rows.update({row["name"]: row for row in table["rows"]})
    return tables


def headline_ratios(tables: Tables, device: str) -> dict[str, list[float]]:
    found = {}
    for table, job, peers in HEADLINES:
        rows = tables.get((device, table), {}).values() if device in peers else []
        if ratios := [row["ratios"]["treadle"] for row in rows if "treadle" in row["ratios"]]:
            found[f"{job} ({len(ratios)})\n{peers[device]}"] = ratios
    return found


def draw_chart(tables: Tables, output: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    panels = {title: headline_ratios(tables, device) for device, title in PANELS.items()}
    heights = [len(rows) for rows in panels.values()]
    figure, all_axes = pyplot.subplots(
        len(panels),
        sharex=True,
        height_ratios=heights,
        figsize=(7.5, 1.1 + 0.38 * sum(heights)),
        layout="constrained",
    )
    for axes, (title, rows) in zip(all_axes, panels.items(), strict=True):
        means = [statistics.geometric_mean(ratios) for ratios in rows.values()]
        places = range(len(rows))
        axes.axvline(1, color="0.2", linewidth=0.8)
        axes.hlines(places, [*map(min, rows.values())], [*map(max, rows.values())], "#a9c6e3", lw=5)
        axes.plot(means, places, "o", color="#14508c")
        for place, mean in enumerate(means):
            label = f"{mean:.2f}x" if mean < 10 else f"{mean:.0f}x"
            axes.annotate(label, (mean, place), (4, 5), textcoords="offset points", weight="bold")
        axes.set(xscale="log", ylim=(len(rows) - 0.5, -0.7), yticks=places, yticklabels=rows)
        axes.set_title(title, loc="left", weight="bold")
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
        axes.minorticks_off()
    ticks = [0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200]
    all_axes[-1].set_xticks(ticks, [f"{tick}x" for tick in ticks])
    all_axes[-1].set_xlabel("The fastest peer's time over Treadle's: geometric mean and range")
    figure.savefig(output, metadata={"Date": None} if output.suffix == ".svg" else {})


def markdown(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [head, ["---", *["--:"] * (len(head) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def sweeps_of(tables: Tables) -> dict[str, dict[str, list[Row]]]:
    """For each device and feature, the rows of its three sizes."""
    sweeps: dict[str, dict[str, list[Row]]] = {}
    for (device, title), rows in tables.items():
        if title == "The sweep":
            features = dict.fromkeys(name.partition(".")[0] for name in rows)
            sweeps[device] = {f: [rows[f"{f}.{size}"] for size in SIZES] for f in features}
    return sweeps


def ratio_table(tables: Tables) -> str:
    def cell(rows: list[Row]) -> str:
        lowest = [min(row["ratios"].values()) for row in rows if row["ratios"]]
        texts = [f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}" for ratio in lowest]
        return " / ".join(f"**{text}**" if float(text) < 0.9 else text for text in texts)

    sweeps = sweeps_of(tables)
    features = dict.fromkeys(feature for sweep in sweeps.values() for feature in sweep)
    rows = ([f"`{f}`", *(cell(sweep.get(f, [])) for sweep in sweeps.values())] for f in features)
    return markdown(["Feature", *(f"`{device}`" for device in sweeps)], rows)


def time_tables(tables: Tables) -> str:
    def fastest(row: Row, *, ours: bool) -> float | None:
        times = (m["seconds"] for who, m in row["results"].items() if is_ours(who) == ours)
        return min(filter(None, times), default=None)

    def growth(rows: list[Row], *, ours: bool) -> str:
        usual, tenfold = (fastest(row, ours=ours) for row in rows[1:])
        return f"{tenfold / usual:.1f}" if usual and tenfold else ""

    def cells(rows: list[Row]) -> list[str]:
        times = [
            [m["seconds"] for who, m in row["results"].items() if is_ours(who)] for row in rows
        ]
        sizes = [row["memory"] for row in rows[1:] if row["memory"] is not None]
        return [
            *(", ".join(show_seconds(t, 3) for t in each if t) for each in times),
            growth(rows, ours=True),
            growth(rows, ours=False),
            ", ".join(f"{size / 1e6:.0f}" for size in sizes),
        ]

    head = ["Feature", "Tiny", "Usual", "Tenfold", "Growth", "Peer's", "Memory, MB"]
    return "\n\n".join(
        f"## `{device}`\n\n"
        + markdown(head, ([f"`{f}`", *cells(rows)] for f, rows in sweep.items()))
        for device, sweep in sweeps_of(tables).items()
    ).replace(" us", " µs")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="an .svg or .png file to draw")
    parser.add_argument("--ratios", action="store_true", help="print the sweep's ratios")
    parser.add_argument("--times", action="store_true", help="print the sweep's times and memory")
    arguments = parser.parse_args()
    tables = load(arguments.files)
    if arguments.chart:
        draw_chart(tables, arguments.chart)
    if arguments.ratios:
        print(ratio_table(tables))
    if arguments.times:
        print(time_tables(tables))


if __name__ == "__main__":
    main()
