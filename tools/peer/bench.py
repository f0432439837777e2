"""Runs the same work in libclamp, PyTorch, OpenBLAS and stock CLBlast, and prints the ratios.

    pip install -r tools/peer/requirements.txt
    python tools/peer/bench.py [step] [matmul] [update] [scaling] [start]
    python tools/peer/bench.py step --models cnn resnet18 --contenders fp16 eager --rounds 3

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
SMALL_MODELS = ("mlp", "cnn", "gpt")
MODELS = (*SMALL_MODELS, "resnet18", "gpt2")
PYTORCH_MODES = ("eager", "compile")
CONTENDERS = ("fp16", "bf16", "fp32", *PYTORCH_MODES)  # the types are libclamp's

# Rows, columns and depth: squares, then gpt's linear layers at its batch of 1024 tokens.
SQUARES = [(1024,) * 3, (2048,) * 3, (1000,) * 3]
GPT_LAYERS = [(1024, 768, 256), (1024, 256, 256), (1024, 1024, 256), (1024, 256, 1024)]

Options = argparse.Namespace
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


def step_words(model: str) -> tuple[object, ...]:
    context = ("--context", peers.SEQUENCE_LENGTH) if model == "gpt2" else ()
    return ("step", "--model", model, *context)


def pytorch_precisions() -> list[str]:
    """Without the instructions an autocast is many times slower, and is left out."""
    kept = ["fp32"]
    for precision in ("bf16", "fp16"):
        slowdown = peers.autocast_slowdown(precision)
        print(
            f"PyTorch's {precision} autocast takes {slowdown:.1f} times fp32's time on mlp"
        )
        if slowdown < 3:
            kept.append(precision)
    return kept


def time_steps(model: str, precisions: list[str], options: Options) -> Times:
    peers.forget_compiled()
    contenders: Contenders = {}
    for name in options.contenders:
        if name not in PYTORCH_MODES:
            contenders[name] = ours(name, 1, *step_words(model))
            continue
        for precision in precisions:
            work = peers.step(model, precision, compiled=name == "compile")
            contenders[f"{name} {precision}"] = partial(peers.median_ms, work, 1)
    return take_turns(contenders, options.rounds)


def rivals(times: Times) -> list[tuple[str, str]]:
    """Our bf16 meets each mode of PyTorch in its fastest type, and the rest meet it in fp32."""
    pairs = []
    for own in times:
        for mode in PYTORCH_MODES:
            theirs = [name for name in times if name.startswith(mode)]
            if theirs and own in peers.DTYPES:
                fastest = min(theirs, key=lambda name: median(times[name]))
                pairs.append((fastest if own == "bf16" else f"{mode} fp32", own))
    return pairs


def show_table(results: Mapping[str, Times]) -> None:
    """In Markdown, as docs/performance.md has it."""
    first = next(iter(results.values()))
    labels = [f"{own} over {theirs.split()[0]}" for theirs, own in rivals(first)]
    ratios = {
        model: [ratio(times, *pair) for pair in rivals(times)]
        for model, times in results.items()
    }
    means = [f"{geometric_mean(column):.2f}" for column in zip(*ratios.values())]
    rows = [["Training step", *(f"{name}, ms" for name in first), *labels]]
    rows.append(["---"] * len(rows[0]))
    for model, times in results.items():
        medians = [f"{median(ms):.1f}" for ms in times.values()]
        rows.append([model, *medians, *(f"{value:.2f}" for value in ratios[model])])
    rows.append(["Geometric mean", *[""] * len(first), *means])
    print("".join(f"| {' | '.join(row)} |\n" for row in rows), end="")


def bench_step(options: Options) -> None:
    precisions = (
        pytorch_precisions() if set(options.contenders) & set(PYTORCH_MODES) else []
    )
    results = {}
    for model in options.models:
        times = results[model] = time_steps(model, precisions, options)
        show(f"{model} step", times, *rivals(times))
    show_table(results)


def training_products() -> list[tuple[int, int, int, str]]:
    """A layer's forward pass, its input's gradient and its weight's gradient."""
    return [
        product
        for m, n, k in SQUARES + GPT_LAYERS
        for product in ((m, n, k, "nt"), (m, k, n, "nn"), (n, k, m, "tn"))
    ]


def bench_matmul(options: Options) -> None:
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
        results.append(take_turns(contenders, max(options.rounds // 2, 1)))
        show(f"{m} x {n} x {k} {layout}", results[-1])
    for theirs, own in pairs:
        mean = geometric_mean(ratio(times, theirs, own) for times in results)
        print(f"    {theirs} / {own}, geometric mean: {mean:.2f}")

    runs = [
        clamp("matmul", "--precision=fp16") for _ in range(max(options.rounds // 2, 1))
    ]
    times = {
        row["name"]: [run[i]["ms"] for run in runs] for i, row in enumerate(runs[0])
    }
    show("1024 x 1024 x 1024", times, ("stock CLBlast fp32", "fp16"))


def bench_update(options: Options) -> None:
    contenders: Contenders = {
        "PyTorch": partial(peers.median_ms, peers.update(32, 1 << 20), 1),
        "32 tensors": ours("fp16", 1, "update"),
        "4096 tensors": ours("fp16", 1, "update", "--tensors=4096", "--values=8192"),
    }
    times = take_turns(contenders, options.rounds)
    show("update", times, ("PyTorch", "32 tensors"), ("4096 tensors", "32 tensors"))


def peak_megabytes(model: str, precision: str, batch: int) -> float:
    words = ("--model", model, "--precision", precision, "--batch", batch)
    return float(clamp("step", *words, "--seconds=0", "--alone")[0]["peak_bytes"]) / 1e6


def small_models(options: Options) -> list[str]:
    return [model for model in options.models if model in SMALL_MODELS]


def bench_scaling(options: Options) -> None:
    """Here a ratio is a cost: the lower, the better."""
    half, full = (
        peak_megabytes("gpt", precision, 32) for precision in ("fp16", "fp32")
    )
    print(f"gpt at batch 32 (MB): fp16 {half:.0f}, fp32 {full:.0f}: {half / full:.2f}")
    for model in small_models(options):
        step = partial(ours, "fp16", 0.5, "step", "--model", model)
        batch = peers.BATCH_SIZES[model]
        sizes = {"1x": step(), "10x": step("--batch", 10 * batch)}
        show(
            f"{model} batch",
            take_turns(sizes, max(options.rounds // 2, 1)),
            ("10x", "1x"),
        )
        small, large = (peak_megabytes(model, "fp16", n * batch) for n in (1, 10))
        print(f"    memory: {large / small:.2f}")
        modes = {mode: step("--on-overflow", mode) for mode in ("heal", "skip")}
        show(f"{model} mode", take_turns(modes, options.rounds), ("heal", "skip"))


def bench_start(options: Options) -> None:
    words = ("--precision=fp16", "--seconds=0", "--alone")
    for model in small_models(options):
        with tempfile.TemporaryDirectory() as folder:
            caches = {"XDG_CACHE_HOME": folder, "POCL_CACHE_DIR": f"{folder}/pocl"}
            cold, *warm = (
                clamp("step", "--model", model, *words, environment=caches)[0][
                    "first_step_seconds"
                ]
                for _ in range(1 + options.rounds)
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
    parser.add_argument(
        "--models",
        nargs="+",
        choices=MODELS,
        default=MODELS,
        help="scaling and start take only the first three",
    )
    parser.add_argument(
        "--contenders",
        nargs="+",
        choices=CONTENDERS,
        default=CONTENDERS,
        help="of step: libclamp's types, and PyTorch's modes",
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not set(arguments.parts) <= set(parts):
        parser.error("an unknown part, or no rounds")

    threads = len(os.sched_getaffinity(0))
    os.environ["POCL_MAX_PTHREAD_COUNT"] = str(threads)
    peers.keep_freed_memory()
    print(peers.use_threads(threads))
    for name in arguments.parts or parts:
        started = time.monotonic()
        parts[name](arguments)
        print(f"-- {name} took {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
