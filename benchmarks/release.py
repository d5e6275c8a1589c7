"""Times every command beside an earlier release's, in alternating runs, on a tiny and a large text.

Usage: python benchmarks/release.py PATH/TO/THE/RELEASES/w2vrnn ENGLISH.txt [COMMAND...]
Each program reads the models that it trained itself, so a command's trainer must be among those chosen.
Target: no median is more than 1.05x the release's, and --help takes under 0.15 s.
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import CASES, QUESTIONS, TINY, write_inputs
from processes import OURS

LEAST_ROUNDS, MOST_ROUNDS, SECONDS = 5, 21, 10


def seconds(program, line, folder):
    arguments = line.split() + (["--overwrite"] if " -o " in line or line.startswith("plot") else [])
    began = time.perf_counter()
    subprocess.run([program, *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.perf_counter() - began


def medians(programs, line, folders):
    """A first round, which may compile, does not count."""
    rounds = []
    while len(rounds) <= LEAST_ROUNDS or (len(rounds) <= MOST_ROUNDS and sum(map(sum, rounds[1:])) < SECONDS):
        rounds.append([seconds(program, line, folder) for program, folder in zip(programs, folders)])
    return [statistics.median(times) for times in zip(*rounds[1:])]


def main(release, path, *chosen):
    text, programs = Path(path).read_text("utf-8"), [OURS[0], Path(release).absolute()]
    lines = [line for line in ("--help", *(case[0] for case in CASES)) if line.split()[0] in chosen or not chosen]
    with tempfile.TemporaryDirectory() as root:
        folders = {size: [Path(root, size, name) for name in ("ours", "release")] for size in ("tiny", "large")}
        for size, some in ("tiny", text[len(text) // 2 :][:TINY]), ("large", text):
            for folder in folders[size]:
                folder.mkdir(parents=True)
                with contextlib.chdir(folder):
                    write_inputs(some)
        print("| Command | Tiny: ours, release, s | Ratio | Large | Ratio |\n|---|---|---|---|---|")
        for line in lines:
            row = [f"`{line.replace(str(QUESTIONS), 'FILE').split(' -o ')[0]}`"]
            for pair in folders.values():
                ours, theirs = medians(programs, line, pair)
                row += f"{ours:.3f}, {theirs:.3f}", f"{ours / theirs:.2f}"
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
