"""Draws the README's chart from the README's table of ratios.

Usage: python benchmarks/chart.py
"""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]

rows = re.findall(r"^\| (.+?) \| (.+?) \| ([\d.]+)× \|", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
figure = Figure((7, 0.9 + 0.3 * len(rows)), layout="constrained")
axes = figure.subplots()
bars = axes.barh([f"{task} ({peer})" for task, peer, _ in rows], [float(ratio) for *_, ratio in rows], color="#2f6fb0")
axes.bar_label(bars, [f"{ratio}×" for *_, ratio in rows], padding=3)
axes.axvline(1, color="0.3", linewidth=0.8, linestyle="--")
axes.invert_yaxis()
axes.margins(x=0.12)
axes.set_xlabel("Speed beside the peer, on two cores")
axes.spines[["top", "right"]].set_visible(False)
with matplotlib.rc_context({"svg.hashsalt": "w2vrnn", "svg.fonttype": "none"}):
    figure.savefig(ROOT / "docs/speed.svg", metadata={"Date": None})
