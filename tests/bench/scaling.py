#!/usr/bin/env python3
"""Time and memory of `berth replay` and `berth report`, at 1 and 10 times the stored traces' size.

Usage: scaling.py BUILD_FOLDER. It runs on the driver that BERTH_DRIVER chooses.

1x is all of tests/traces, one after another. The `longer` 10x is that ten times over. The `wider`
one interleaves ten copies, so ten times as many blocks are live; to fit a GPU, its blocks have a
tenth of their size, at 1x too. Ratios are net of a trace of one request.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

TRACES = Path(__file__).resolve().parent.parent / "traces"
PR_SET_CHILD_SUBREAPER = 36
MOST_RUNS = 5
SECONDS_OF_RUNS = 1.0


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def read_requests(path: Path, shrink: int) -> Iterator[str]:
    """A trace that frees all its blocks, with a @ before each number that a copy must renew."""
    live = set()
    for line in path.read_text().splitlines():
        match line.partition("#")[0].split():
            case ["a", block, size, *streams]:
                live.add(block)
                named = "".join(f" @{int(stream):08}" for stream in streams if stream != "0")
                yield f"a @{int(block):08} {-(-int(size) // shrink)}{named}\n"
            case ["u", block, stream]:
                yield f"u @{int(block):08} {'@' * (stream != '0')}{int(stream):08}\n"
            case ["f", block]:
                live.remove(block)
                yield f"f @{int(block):08}\n"
    yield from (f"f @{int(block):08}\n" for block in sorted(live))


def write_trace(path: Path, shape: str, copies: int) -> int:
    """Returns the number of requests."""
    shrink = 10 if shape == "wider" else 1
    sources = sorted(TRACES.rglob("*.trace"))
    lines = [line for source in sources for line in read_requests(source, shrink)]
    with path.open("w") as file:
        for piece in lines if shape == "wider" else ["".join(lines)]:
            file.writelines(piece.replace("@", str(copy + 1)) for copy in range(copies))
    return copies * len(lines)


def run_once(command: list[str]) -> Cost:
    """A child starts with its parent's peak memory, so a small shell starts it and leaves it us."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        subprocess.run(["sh", "-c", '"$@" &', "sh", *command], stdout=output, stderr=output)
        _, status, usage = os.wait4(-1, 0)
        seconds = time.perf_counter() - start
        if status != 0:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{output.read()}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def measure(berth: Path, command: str, trace: Path) -> Cost:
    """The fastest of a few runs."""
    words = [str(berth), command, str(trace), "--gpu", "0"]
    words += ["-o", str(trace.with_suffix(".html"))] if command == "report" else []
    costs: list[Cost] = []
    while len(costs) < MOST_RUNS and sum(cost.seconds for cost in costs) < SECONDS_OF_RUNS:
        costs.append(run_once(words))
    return min(costs)


def compare(idle: float, small: float, large: float, digits: int) -> str:
    ratio = f"{(large - idle) / (small - idle):.1f}" if small > idle else "-"
    return f"{idle:8.{digits}f}{small:8.{digits}f}{large:8.{digits}f}{ratio:>7}"


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    berth = Path(sys.argv[1]) / "tools/cli/berth"
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    columns = f"{'idle':>8}{'1x':>8}{'10x':>8}{'ratio':>7}"
    print(f"driver: {os.environ.get('BERTH_DRIVER') or 'cuda'}")
    print(f"{'':26}{'wall time, s':>31}{'peak RSS, MiB':>31}")
    print(f"{'':16}{'requests':>10}{columns}{columns}")
    with tempfile.TemporaryDirectory() as folder:
        tiny, small, large = (Path(folder, name) for name in ("tiny", "small", "large"))
        tiny.write_text("a 0 1\n")
        idle = {command: measure(berth, command, tiny) for command in ("replay", "report")}
        for shape in ("longer", "wider"):
            write_trace(small, shape, 1)
            requests = write_trace(large, shape, 10)
            for command, base in idle.items():
                one, ten = (measure(berth, command, trace) for trace in (small, large))
                times = compare(base.seconds, one.seconds, ten.seconds, 3)
                memory = compare(base.mebibytes, one.mebibytes, ten.mebibytes, 1)
                print(f"{command:8}{shape:8}{requests:10}{times}{memory}", flush=True)


if __name__ == "__main__":
    main()
