#!/usr/bin/env python3
"""Draws docs/performance.svg from the fp16 tables in docs/performance.md. Needs Matplotlib."""

import re
from pathlib import Path

from matplotlib import pyplot, rcParams

DOCS = Path(__file__).resolve().parents[2] / "docs"
# The rows of race.py: a case without a precision, times with their errors, and the speed-up.
ROW = re.compile(r"^\| (\w+):(\d+) \|(?: [\d.]+ \(\S+\) \|)+ ([\d.]+) \|", re.MULTILINE)


def main() -> None:
    rows = ROW.findall((DOCS / "performance.md").read_text())
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "inferfuse"})
    figure, axes = pyplot.subplots(figsize=(7, 0.8 + 0.26 * len(rows)), layout="constrained")
    labels = [f"{model}, batch {batch}" for model, batch, _ in rows]
    axes.bar_label(axes.barh(labels, [float(gain) for _, _, gain in rows], color="#2f6f9f"), fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed-up over PyTorch, in fp16 on an H100")
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
