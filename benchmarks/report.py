"""Print benchmark results as a table, and plot the speed-ups."""

from statistics import geometric_mean, median

LEGEND = (
    "Minimum time for fit + predict, and peak memory above the loaded data. "
    "! incorrect results; > timed out; - not applicable."
)
# A workload is large if its fastest baseline takes at least this long.
MIN_LARGE_WORKLOAD_SECONDS = 0.02


def compute_speedup(results):
    """Return the fastest baseline's time over vicino's, or None. Incorrect baselines count too."""
    times = {library: result.seconds for library, result in results.items() if result.is_finished}
    vicino_seconds = times.pop("vicino", None)
    return min(times.values()) / vicino_seconds if vicino_seconds and times else None


class ResultTable:
    """A table that prints each workload's results as they are added."""

    def __init__(self, workloads, libraries, is_markdown):
        self.libraries, self.is_markdown, self.speedups = libraries, is_markdown, {}
        self.large_speedups = []  # Relative to the fastest baseline.
        self.small_speedups = []  # Relative to scikit-learn.
        name_width = max(len(workload.name) for workload in workloads)
        self.widths = [name_width, *[17] * len(libraries), 8, 0]
        self._print_row(["workload", *libraries, "speed-up", "description"])
        if is_markdown:
            self._print_row(["---"] * len(self.widths))

    def add_results(self, workload, results):
        speedup = compute_speedup(results)
        self.speedups |= {workload.name: speedup} if speedup else {}
        if speedup and speedup * results["vicino"].seconds >= MIN_LARGE_WORKLOAD_SECONDS:
            self.large_speedups.append(speedup)
        elif speedup and "sklearn" in results and results["sklearn"].seconds:
            self.small_speedups.append(results["sklearn"].seconds / results["vicino"].seconds)
        cells = [_format_result(results.get(library)) for library in self.libraries]
        cells.append(f"{speedup:.2f}x" if speedup else "-")
        self._print_row([workload.name, *cells, str(workload)])

    def print_summary(self):
        print(f"\n{LEGEND}")
        threshold = f"{MIN_LARGE_WORKLOAD_SECONDS * 1e3:.0f} ms or more"
        _print_statistics(self.large_speedups, f"the fastest baseline, where it takes {threshold}")
        _print_statistics(self.small_speedups, "scikit-learn, on smaller workloads")

    def save_chart(self, path):
        from matplotlib.figure import Figure

        names = sorted(self.speedups, key=self.speedups.get)
        figure = Figure(figsize=(7, 1 + 0.17 * len(names)), layout="constrained")
        ax = figure.subplots()
        ax.barh(names, [self.speedups[name] - 1 for name in names], left=1)
        ax.axvline(2, color="black", linestyle=":")
        ax.set(xscale="log", xlabel="Speed-up over the fastest baseline", ymargin=0.01)
        ax.set_xticks(ticks := [0.2, 1, 2, 4, 10, 50], map(str, ticks))
        ax.tick_params(labelsize=8)
        figure.savefig(path, dpi=110)

    def _print_row(self, cells):
        cells = [cell.ljust(width) for cell, width in zip(cells, self.widths, strict=True)]
        print(f"| {' | '.join(cells)} |" if self.is_markdown else "  ".join(cells), flush=True)


def _print_statistics(speedups, baseline_name):
    if speedups:
        print(
            f"Against {baseline_name}: faster on {sum(speedup >= 1 for speedup in speedups)} of "
            f"{len(speedups)}, and at least 2x on {sum(speedup >= 2 for speedup in speedups)}. "
            f"Geometric mean {geometric_mean(speedups):.2f}x, median {median(speedups):.2f}x, "
            f"minimum {min(speedups):.2f}x."
        )


def _format_result(result):
    if result is None:
        return "-"
    if result.status == "failed":
        return "failed"
    seconds = result.seconds
    time = f"{seconds * 1e3:.3g} ms" if seconds < 0.1 else f"{seconds:.3g} s"
    if result.status == "timeout":
        return f"> {time}"
    memory = "" if result.megabytes is None else f" {max(result.megabytes, 0):.0f} MB"
    return time + memory + " !" * (result.status == "incorrect")
