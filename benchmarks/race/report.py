"""The results as Markdown tables and a chart."""

import statistics
from typing import NamedTuple


class Row(NamedTuple):
    """A case's seconds per call by engine, the first call's for tinflow, and tinflow's share of the hardware limit."""

    name: str
    seconds: dict
    first_call: float
    share: float | None

    def speed_up(self, *peers):
        """Over the fastest of the given peers (by default, of all) that ran; None if none did."""
        times = [time for name, time in self.seconds.items() if name in peers or (not peers and name != "tinflow")]
        return min(times) / self.seconds["tinflow"] if times else None


def duration(seconds):
    """A time to three digits."""
    if seconds is None:
        return ""
    unit, scale = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= s), ("ns", 1e-9))
    return f"{seconds / scale:.3g} {unit}" if seconds / scale < 999.5 else f"{seconds / scale:.0f} {unit}"


def _ratio(value):
    return f"{value:.2f}x" if value else ""


def table(header, rows):
    """A Markdown table whose first column is text and whose others are figures."""
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def race_table(rows, against):
    """A line for each row, with a speed-up for each title and tuple of peers in `against`, and the geometric means."""
    engines = list(dict.fromkeys(name for row in rows for name in row.seconds))
    lines = [
        [
            row.name,
            *(duration(row.seconds.get(engine)) for engine in engines),
            *(_ratio(row.speed_up(*peers)) for peers in against.values()),
            duration(row.first_call),
            f"{row.share:.0%}" if row.share else "",
        ]
        for row in rows
    ]
    columns = [list(filter(None, (row.speed_up(*peers) for row in rows))) for peers in against.values()]
    means = [f"**{_ratio(statistics.geometric_mean(column))}**" if column else "" for column in columns]
    lines.append(["**Geometric mean**", *[""] * len(engines), *means, "", ""])
    return table(["Work", *engines, *against, "First call", "Of the limit"], lines)


def start_up_table(results):
    """A line for each model's `start_up.measure`."""
    header = ["Model", "TensorFlow", "Empty cache", "Warm cache", "Speed-up", "Memory", "TensorFlow's memory"]
    header += ["New batch size", "TensorFlow's first call"]
    lines = [
        [
            name,
            *(duration(run.seconds) for run in (theirs, cold, warm)),
            _ratio(theirs.seconds / warm.seconds),
            *(f"{run.memory:.0f} MiB" for run in (warm, theirs)),
            duration(warm.new_batch),
            duration(theirs.first_call),
        ]
        for name, (theirs, cold, warm) in results.items()
    ]
    return table(header, lines)


def chart(rows, path):
    """Draws each row's speed-up over its fastest peer."""
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.speed_up()][::-1]
    ratios = [row.speed_up() for row in rows]
    figure = Figure(figsize=(8, 0.9 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a78b8" if ratio >= 1 else "#c8553d" for ratio in ratios]
    bars = axes.barh([row.name for row in rows], [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, list(map(_ratio, ratios)), padding=3, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="tinflow's speed over the fastest peer's", xlim=(min(*ratios, 1) / 1.4, max(ratios) * 1.4))
    axes.margins(y=0.01)
    axes.tick_params(labelsize=8)
    figure.savefig(path, dpi=90)
