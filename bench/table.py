"""Rows of measurements, printed as they come, with ratios and their geometric means."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from bench.timing import Entry, Measurement

NAME_WIDTH = 26
PREFIXES = {"k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}


def is_ours(contender: str) -> bool:
    return contender.startswith("treadle")


def show_seconds(seconds: float, digits: int = 4) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{float(f'{seconds * scale:.{digits}g}'):g} {unit}"


class Table:
    """Contenders named `treadle...` are ours. A ratio is the best peer's time over such a one's."""

    def __init__(
        self, title: str, unit: str, measure: Callable[..., dict[str, Measurement]]
    ) -> None:
        self.title = title
        self.unit = unit
        self.rows: list[dict[str, Any]] = []
        self._measure = measure
        self._columns: list[str] = []
        self._explained: set[str] = set()

    def compare(
        self,
        name: str,
        contenders: Mapping[str, Entry],
        *,
        expected: Any,
        tolerance: float | None = None,
        work: float | None = None,
        note: str = "",
    ) -> dict[str, Measurement]:
        """`Bench.measure`, then `add`."""
        measurements = self._measure(contenders, expected=expected, tolerance=tolerance)
        self.add(name, measurements, work=work, note=note)
        return measurements

    def add(
        self,
        name: str,
        measurements: Mapping[str, Measurement],
        *,
        work: float | None = None,
        note: str = "",
    ) -> None:
        """Adds a row. `work` is the bytes or operations of one run, for a rate in the unit."""
        times = {who: m.seconds for who, m in measurements.items() if m.seconds}
        best_peer = min((t for who, t in times.items() if not is_ours(who)), default=None)
        ratios = {who: best_peer / t for who, t in times.items() if is_ours(who) and best_peer}
        results = {who: asdict(m) for who, m in measurements.items()}
        self.rows.append(dict(name=name, work=work, results=results, ratios=ratios, note=note))

        cells = {who: self._show(m, work) for who, m in measurements.items()}
        for who, m in measurements.items():
            if is_ours(who):
                suffix = who.removeprefix("treadle")
                cells[f"ratio{suffix}"] = f"{ratios[who]:.2f}x" if who in ratios else "-"
                cells[f"error{suffix}"] = "-" if m.error is None else f"{m.error:.0e}"
        if list(cells) != self._columns:
            self._columns = list(cells)
            print(f"\n{self.title}" + (f" ({self.unit})" if self.unit else ""))
            self._print("", {column: column for column in cells}, "")
        self._print(name, cells, note)
        for who, m in measurements.items():
            if m.detail and m.detail not in self._explained:
                self._explained.add(m.detail)
                print(f"  {who} {m.status}: {m.detail.strip()}", flush=True)

    def summarize(self, label: str = "all", where: Callable[[str], bool] = bool) -> None:
        """Prints the geometric mean and the lowest of the ratios in the rows that `where` takes."""
        rows = [row for row in self.rows if where(row["name"])]
        for who in dict.fromkeys(who for row in rows for who in row["ratios"]):
            ratios = {row["name"]: row["ratios"][who] for row in rows if who in row["ratios"]}
            worst = min(ratios, key=ratios.__getitem__)
            print(
                f"{self.title}, {label} ({len(ratios)} of {len(rows)} rows), {who}: geometric mean "
                f"{statistics.geometric_mean(ratios.values()):.2f}x, "
                f"lowest {ratios[worst]:.2f}x ({worst})"
            )

    def has_faults(self) -> bool:
        """Whether one of ours failed or gave a wrong result."""
        return any(
            is_ours(who) and result["status"] in ("wrong", "failed")
            for row in self.rows
            for who, result in row["results"].items()
        )

    def _show(self, measurement: Measurement, work: float | None) -> str:
        if not measurement.seconds:
            return measurement.status
        if work is None or not self.unit:
            return show_seconds(measurement.seconds)
        return f"{work / measurement.seconds / PREFIXES.get(self.unit[0], 1):.4g}"

    @staticmethod
    def _print(name: str, cells: Mapping[str, str], note: str) -> None:
        text = "".join(cell.rjust(max(len(column), 8) + 2) for column, cell in cells.items())
        print(f"{name:<{NAME_WIDTH}}{text}  {note}".rstrip(), flush=True)
