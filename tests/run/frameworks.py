#!/usr/bin/env python3
"""Runs unmodified frameworks under `berth run --quota 5936MiB` on GPU 0, while it samples NVML.

Usage: frameworks.py BUILD_FOLDER [ROUNDS]

It needs nvcc, PyTorch with torchvision, CuPy, JAX, nvidia-ml-py, and about 65 GiB of the GPU: all
programs start at once. Each that trains has a twin that runs bare, with which it then takes turns.
A second bare twin shows how far two processes differ with no quota at all.
"""

import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pynvml

HERE = Path(__file__).parent
MIB = 1 << 20
CARD = 5936 * MIB
TRAINERS = {
    "PyTorch": ("fcn", ""),
    "PyTorch, expandable segments": ("fcn", "expandable_segments:True"),
    "PyTorch, cudaMallocAsync": ("fcn", "backend:cudaMallocAsync"),
    "PyTorch, cudnn.benchmark": ("fcn-benchmark", ""),
}


class Program:
    def __init__(self, command: list[object], allocator: str = "") -> None:
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        environment = os.environ | {"PYTHONHASHSEED": "0"}  # so that twins differ less
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
            env=environment | ({"PYTORCH_CUDA_ALLOC_CONF": allocator} if allocator else {}),
        )

    def answer(self) -> object:
        """None if it has failed."""
        return json.loads(self.process.stdout.readline() or "null")

    def time_step(self) -> float:
        print(file=self.process.stdin, flush=True)
        return self.answer()

    def problem(self) -> str:
        status = self.process.wait()
        self.errors.seek(0)
        errors = self.errors.read()
        is_fine = status == 0 and "berth run:" not in errors
        return "" if is_fine else f"exit status {status}\n{errors[-1500:]}"


class Sampler(threading.Thread):
    """NVML's highest figure for each process."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        pynvml.nvmlInit()
        self.peaks: dict[int, int] = {}
        self.samples = 0
        self.start()

    def run(self) -> None:
        gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
        while True:
            for process in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu):
                self.peaks[process.pid] = max(self.peaks.get(process.pid, 0), process.usedGpuMemory)
            self.samples += 1
            time.sleep(0.002)


def race(name: str, twins: tuple[Program, Program], rounds: int) -> None:
    """One step varies by a tenth, so it takes hundreds of turns, on the same CPUs, to see 1%."""
    cpus = sorted(os.sched_getaffinity(0))[-2:]
    for twin in twins:
        for thread in os.listdir(f"/proc/{twin.process.pid}/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cpus)
    times: tuple[list[float], list[float]] = ([], [])
    for turn in range(2 * rounds):
        which = (turn + turn // 2) % 2
        times[which].append(twins[which].time_step())
    changes = sorted(100 * (run / bare - 1) for bare, run in zip(*times, strict=True))
    low = max(0, rounds // 2 - math.isqrt(rounds))  # the median's 95% interval, by rank
    print(
        f"{name}: a step takes {1e3 * statistics.median(times[0]):.2f} ms bare,",
        f"and {statistics.median(changes):+.2f}% in its twin",
        f"({changes[low]:+.2f} to {changes[-1 - low]:+.2f})",
        flush=True,
    )


def have_same_losses(bare: list[float] | None, held: list[float] | None) -> bool:
    return bool(bare and held) and all(
        math.isclose(a, b, rel_tol=0.02) for a, b in zip(bare, held, strict=True)
    )


def main(build: Path, rounds: int, folder: Path) -> bool:
    run = [build / "tools/cli/berth", "run", "--quota", CARD, "--"]
    python = [sys.executable, HERE / "programs.py"]
    sampler = Sampler()
    bare = {name: Program([*python, kind, 0], mode) for name, (kind, mode) in TRAINERS.items()}
    control = Program([*python, "fcn", 0])
    held = {
        name: Program([*run, *python, kind, CARD], mode) for name, (kind, mode) in TRAINERS.items()
    }
    held |= {name: Program([*run, *python, name.lower(), CARD]) for name in ("CuPy", "JAX")}
    for stream in ("legacy", "per-thread"):
        flags = ["-cudart=static", "-arch=native", f"-default-stream={stream}"]
        subprocess.run(
            ["nvcc", *flags, HERE / "static_cudart.cu", "-o", folder / stream], check=True
        )
        held[f"static cudart, {stream} stream"] = Program([*run, folder / stream, CARD])

    answers = {name: program.answer() for name, program in held.items()}
    losses = {name: program.answer() for name, program in bare.items()}
    for name in held.keys() - bare.keys():
        held[name].process.wait()
    if control.answer() and losses["PyTorch"]:
        race("PyTorch, with a bare twin", (bare["PyTorch"], control), rounds)
    for name in bare:
        if answers[name] and losses[name]:
            race(name, (bare[name], held[name]), rounds)
    for program in [control, *bare.values(), *held.values()]:
        program.process.stdin.close()

    has_passed = True
    for name, program in held.items():
        problem = program.problem() or (bare[name].problem() if name in bare else "")
        peak = sampler.peaks.get(program.process.pid, 0)
        if not CARD / 2 < peak <= CARD:
            problem += " NVML's figure is out of range"
        if name in bare and not have_same_losses(losses[name], answers[name]):
            problem += f" its losses are {answers[name]}, and bare {losses[name]}"
        print("FAIL" if problem else "ok  ", f"{name}: at most {peak // MIB} MiB", problem)
        has_passed &= not problem
    print(f"NVML was sampled {sampler.samples} times", flush=True)
    launches = subprocess.run([str(word) for word in [*run, build / "tests/bench/run_launch"]])
    return has_passed and launches.returncode == 0


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(sys.argv[1]), int([*sys.argv, 600][2]), Path(scratch)))
