"""Runs the same work in libclamp, PyTorch, OpenBLAS and stock CLBlast, and prints the ratios.

    pip install -r tools/peer/requirements.txt
    python tools/peer/bench.py [step] [matmul] [update] [scaling] [start]

Contenders take turns, on all of the machine's cores. Each ratio is the median over the rounds of
the ratio within a round, so a change in the machine's speed cancels. Above 1, libclamp is faster.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import peers

CLAMP = Path(__file__).parents[2] / "build/tools/clamp"
MODELS = ("mlp", "cnn", "gpt")

# Rows, columns and depth: squares, then gpt's linear layers at its batch of 1024 tokens.
SQUARES = [(1024,) * 3, (2048,) * 3, (1000,) * 3]
GPT_LAYERS = [(1024, 768, 256), (1024, 256, 256), (1024, 1024, 256), (1024, 256, 1024)]

Contenders = dict[str, Callable[[], float]]  # each gives a median in milliseconds
Times = dict[str, list[float]]  # each contender's milliseconds, round by round


def clamp(
    *words: object, environment: Mapping[str, str] | None = None
) -> list[dict[str, Any]]:
    """The rows of one `clamp bench`."""
    command = [str(CLAMP), "bench", *map(str, words), "--device=cpu", "--json"]
    done = subprocess.run(
        command,
        capture_output=True,
        check=False,
        text=True,
        env={**os.environ, **(environment or {})},
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    rows: list[dict[str, Any]] = json.loads(done.stdout.splitlines()[-1])["results"]
    return rows


def ours(precision: str, seconds: float, *words: object) -> Callable[[], float]:
    flags = ("--precision", precision, "--seconds", seconds, "--alone")
    return lambda: float(clamp(*words, *flags)[0]["ms"])


def take_turns(contenders: Mapping[str, Callable[[], float]], rounds: int) -> Times:
    times: Times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            times[name].append(run())
    return times


def ratio(times: Times, theirs: str, own: str) -> float:
    return median(a / b for a, b in zip(times[theirs], times[own], strict=True))


def show(label: str, times: Times, *pairs: tuple[str, str]) -> None:
    medians = ", ".join(f"{name} {median(ms):.2f}" for name, ms in times.items())
    print(f"{label} (ms): {medians}")
    for theirs, own in pairs:
        print(f"    {theirs} / {own}: {ratio(times, theirs, own):.2f}", flush=True)


def bench_step(rounds: int) -> None:
    for model in MODELS:
        words = ("step", "--model", model)
        torch_fp32 = peers.step(model, "fp32")
        contenders: Contenders = {
            "fp16": ours("fp16", 1, *words),
            "PyTorch fp32": partial(peers.median_ms, torch_fp32, 1),
            "bf16": ours("bf16", 1, *words),
        }
        # Without the instructions an autocast is many times slower, and one step shows it.
        limit = 3 * peers.median_ms(torch_fp32, 0.3)
        for precision in ("bf16", "fp16"):
            run = peers.step(model, precision)
            first = run()
            if first < 5 * limit and run() < limit:
                contenders[f"PyTorch {precision}"] = partial(peers.median_ms, run, 1)
            else:
                print(f"{model}: a step of PyTorch {precision} takes {first:.0f} ms")
        contenders["fp32"] = ours("fp32", 1, *words)
        times = take_turns(contenders, rounds)
        theirs = [name for name in times if name.startswith("PyTorch")]
        fastest = min(theirs, key=lambda name: median(times[name]))
        show(f"{model} step", times, ("PyTorch fp32", "fp16"), (fastest, "bf16"))


def training_products() -> list[tuple[int, int, int, str]]:
    """A layer's forward pass, its input's gradient and its weight's gradient."""
    return [
        product
        for m, n, k in SQUARES + GPT_LAYERS
        for product in ((m, n, k, "nt"), (m, k, n, "nn"), (n, k, m, "tn"))
    ]


def bench_matmul(rounds: int) -> None:
    pairs = [("OpenBLAS", "fp16")]
    path = clamp("matmul", "--size=64", "--precision=bf16", "--alone")[0]["path"]
    if path == "CLBlast":
        print("bf16 goes through CLBlast on this CPU, so it is not compared")
    else:
        pairs.append(("PyTorch bf16", "bf16"))

    results = []
    for m, n, k, layout in training_products():
        words = (
            "matmul",
            "--rows",
            m,
            "--columns",
            n,
            "--depth",
            k,
            "--layout",
            layout,
        )
        contenders: Contenders = {}
        for theirs, own in pairs:
            run = peers.product(theirs, m, n, k, layout)
            contenders[own] = ours(own, 0.15, *words)
            contenders[theirs] = partial(peers.median_ms, run, 0.15)
        results.append(take_turns(contenders, max(rounds // 2, 1)))
        show(f"{m} x {n} x {k} {layout}", results[-1])
    for theirs, own in pairs:
        mean = geometric_mean(ratio(times, theirs, own) for times in results)
        print(f"    {theirs} / {own}, geometric mean: {mean:.2f}")

    runs = [clamp("matmul", "--precision=fp16") for _ in range(max(rounds // 2, 1))]
    times = {
        row["name"]: [run[i]["ms"] for run in runs] for i, row in enumerate(runs[0])
    }
    show("1024 x 1024 x 1024", times, ("stock CLBlast fp32", "fp16"))


def bench_update(rounds: int) -> None:
    contenders: Contenders = {
        "PyTorch": partial(peers.median_ms, peers.update(32, 1 << 20), 1),
        "32 tensors": ours("fp16", 1, "update"),
        "4096 tensors": ours("fp16", 1, "update", "--tensors=4096", "--values=8192"),
    }
    times = take_turns(contenders, rounds)
    show("update", times, ("PyTorch", "32 tensors"), ("4096 tensors", "32 tensors"))


def peak_megabytes(model: str, precision: str, batch: int) -> float:
    words = ("--model", model, "--precision", precision, "--batch", batch)
    return float(clamp("step", *words, "--seconds=0", "--alone")[0]["peak_bytes"]) / 1e6


def bench_scaling(rounds: int) -> None:
    """Here a ratio is a cost: the lower, the better."""
    half, full = (
        peak_megabytes("gpt", precision, 32) for precision in ("fp16", "fp32")
    )
    print(f"gpt at batch 32 (MB): fp16 {half:.0f}, fp32 {full:.0f}: {half / full:.2f}")
    for model in MODELS:
        step = partial(ours, "fp16", 0.5, "step", "--model", model)
        batch = peers.BATCH_SIZES[model]
        sizes = {"1x": step(), "10x": step("--batch", 10 * batch)}
        show(f"{model} batch", take_turns(sizes, max(rounds // 2, 1)), ("10x", "1x"))
        small, large = (peak_megabytes(model, "fp16", n * batch) for n in (1, 10))
        print(f"    memory: {large / small:.2f}")
        modes = {mode: step("--on-overflow", mode) for mode in ("heal", "skip")}
        show(f"{model} mode", take_turns(modes, rounds), ("heal", "skip"))


def bench_start(rounds: int) -> None:
    words = ("--precision=fp16", "--seconds=0", "--alone")
    for model in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            caches = {"XDG_CACHE_HOME": folder, "POCL_CACHE_DIR": f"{folder}/pocl"}
            cold, *warm = (
                clamp("step", "--model", model, *words, environment=caches)[0][
                    "first_step_seconds"
                ]
                for _ in range(1 + rounds)
            )
        print(f"{model} to first step (s): cold {cold:.1f}, warm {median(warm):.2f}")


def main() -> None:
    parts = {
        "step": bench_step,
        "matmul": bench_matmul,
        "update": bench_update,
        "scaling": bench_scaling,
        "start": bench_start,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default all")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not set(arguments.parts) <= set(parts):
        parser.error("an unknown part, or no rounds")

    threads = len(os.sched_getaffinity(0))
    os.environ["POCL_MAX_PTHREAD_COUNT"] = str(threads)
    print(peers.use_threads(threads))
    for name in arguments.parts or parts:
        started = time.monotonic()
        parts[name](arguments.rounds)
        print(f"-- {name} took {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
