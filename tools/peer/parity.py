"""Checks that `clamp train` computes what PyTorch does. docs/pytorch.md has the method."""

import argparse
import copy
import json
import math
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import models
import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

STEPS = 20
# How many times further from PyTorch in fp64 libclamp may be than PyTorch in fp32 is.
NOISE_FACTOR = 4
# A ReLU or a maximum that rounding tips the other way costs far more than rounding
# does, and is rare. So PyTorch gets many runs to show one, and one step may hold one.
NUDGED_RUNS = 32
WORST_STEP = 1e-2
CHAOTIC = 0.1  # an error of PyTorch's own that would hide any of libclamp's

HUB_NAME = "distilbert/distilgpt2"
LOSS_LIMITS = {"fp32": 1e-3, "fp16": 2e-2}
TUNING = {"precision": "fp16", "steps": 6, "lr": 5e-5}
TOKENS, TOKEN_BATCH = 4 * models.SEQUENCE_LENGTH + 1, 2

Weights = dict[str, Tensor]
Flags = dict[str, object]


@dataclass
class Run:
    clamp: Path
    text: Path
    folder: Path
    failures: int = 0

    def train(self, flags: Flags, **more: object) -> float:
        """Runs `clamp train`, and returns its loss."""
        command = [str(self.clamp), "train", "--no-shuffle", "--json"]
        command += [f"--{name}={value}" for name, value in {**flags, **more}.items()]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
        loss = json.loads(done.stdout.splitlines()[-1])["loss"]
        return float("nan" if loss is None else loss)

    def check(self, held: bool, message: str) -> None:
        self.failures += not held
        print("ok  " if held else "FAIL", message, flush=True)


def weights_in(checkpoint: Weights) -> Weights:
    return {k: v for k, v in checkpoint.items() if not k.startswith("clamp.")}


def train_in_pytorch(
    name: str,
    start: Weights,
    batches: list[models.Batch],
    dtype: torch.dtype,
    done: int = 0,
) -> Weights:
    """`start` is weights, or a checkpoint of libclamp's after `done` steps."""
    with torch.device("meta"):
        model = models.MODELS[name]()
    model.to_empty(device="cpu").to(dtype).load_state_dict(weights_in(start))
    optimizer = models.make_optimizer(model)
    for key, parameter in model.named_parameters() if done else ():
        optimizer.state[parameter] = {
            "step": torch.tensor(float(done)),
            "exp_avg": start[f"clamp.first_moment.{key}"].to(dtype, copy=True),
            "exp_avg_sq": start[f"clamp.second_moment.{key}"].to(dtype, copy=True),
        }
    for inputs, targets in batches:
        typed = inputs.to(dtype) if inputs.is_floating_point() else inputs
        optimizer.zero_grad()
        torch.autograd.backward(models.loss_of(model, (typed, targets)))
        optimizer.step()
    return dict(model.state_dict())


def error_of(weights: Weights, exact: Weights, start: Weights) -> float:
    """The distance from `exact`, as a share of how far that is from `start`."""

    def distance(other: Weights) -> float:
        return math.hypot(*(float((other[k] - exact[k]).norm()) for k in exact))

    return distance(weights) / distance(start)


def nudged(weights: Weights) -> Weights:
    """Each weight moved to one of its two neighbours in fp32."""
    return {k: w.nextafter(w + torch.randn_like(w)) for k, w in weights.items()}


def check_whole_run(
    run: Run, name: str, start: Weights, batches: list[models.Batch], ours: Weights
) -> None:
    exact = train_in_pytorch(name, start, batches, torch.float64)

    def noise_from(weights: Weights) -> float:
        return error_of(
            train_in_pytorch(name, weights, batches, torch.float32), exact, start
        )

    error, noises = error_of(ours, exact, start), [noise_from(start)]
    while error > NOISE_FACTOR * max(noises) and len(noises) <= NUDGED_RUNS:
        noises.append(noise_from(nudged(start)))
    message = f"{name}, {STEPS} steps: libclamp {error:.1e}, PyTorch {noises[0]:.1e}"
    if len(noises) > 1:
        message += f", and {max(noises):.1e} within {len(noises) - 1} nudged runs"
    if max(noises) > CHAOTIC:
        message += " (too chaotic to tell: go by each step, or try another --seed)"
    run.check(error <= NOISE_FACTOR * max(noises), message)


def check_each_step(
    run: Run, name: str, start: Weights, batches: list[models.Batch], flags: Flags
) -> Weights:
    """Starts PyTorch from each checkpoint, so that differences cannot grow. Returns the last."""
    errors, noises = [], []
    for done, batch in enumerate(batches):
        before, after = (
            run.folder / f"step{i % 2}.safetensors" for i in (done, done + 1)
        )
        run.train(
            flags | ({"resume": before} if done else {}), steps=done + 1, save=after
        )
        ours = {key: value.clone() for key, value in load_file(after).items()}
        exact = train_in_pytorch(name, start, [batch], torch.float64, done)
        single = train_in_pytorch(name, start, [batch], torch.float32, done)
        errors.append(error_of(ours, exact, start))
        noises.append(error_of(single, exact, start))
        start = ours
    error, noise = statistics.median(errors), statistics.median(noises)
    run.check(
        error <= NOISE_FACTOR * noise and all(e <= WORST_STEP for e in errors),
        f"{name}, each step: median libclamp {error:.1e}, PyTorch {noise:.1e}; "
        f"worst libclamp {max(errors):.1e}, PyTorch {max(noises):.1e}",
    )
    return start


def image_flags(run: Run, batches: list[models.Batch]) -> Flags:
    """Only these images, as every run would otherwise load and test on all of them."""
    flags: Flags = {}
    for flag, parts in zip(("images", "labels"), zip(*batches)):
        flags[flag] = path = run.folder / f"{flag}.npy"
        np.save(path, torch.cat(parts).numpy())
    return flags


def check_model(run: Run, name: str) -> None:
    model = models.MODELS[name]()
    start = copy.deepcopy(model.state_dict())
    initial, saved = (
        run.folder / "initial.safetensors",
        run.folder / "saved.safetensors",
    )
    save_file(start, initial)
    flags: Flags = {"model": name, "precision": "fp32", "init": initial}
    flags |= {"text": run.text} if name == "gpt" else {}
    run.train(flags, steps=STEPS, save=saved)
    ours = weights_in(load_file(saved))
    model.load_state_dict(ours)  # raises unless all names and shapes agree

    data = models.batches(models.examples(name, run.text), models.BATCH_SIZES[name])
    batches = list(islice(data, STEPS))
    check_whole_run(run, name, start, batches, ours)
    flags |= {} if name == "gpt" else image_flags(run, batches)
    resumed = check_each_step(run, name, start, batches, flags)
    same = all(torch.equal(resumed[key], ours[key]) for key in ours)
    run.check(
        same, f"{name}: the checkpoint loads in PyTorch, and equals the resumed run's"
    )


def check_distilgpt2(run: Run) -> None:
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer, GPT2LMHeadModel

    ids = AutoTokenizer.from_pretrained(HUB_NAME).encode(
        run.text.read_text(), truncation=True, max_length=TOKENS
    )
    tokens, tuned = run.folder / "ids.npy", run.folder / "tuned.safetensors"
    np.save(tokens, ids)
    model = GPT2LMHeadModel.from_pretrained(HUB_NAME, dtype=torch.float32)

    @torch.no_grad()
    def their_loss() -> float:
        inputs, targets = models.windows(torch.tensor(ids))
        rows = torch.cat([inputs, targets[:, -1:]], 1)  # transformers shifts the labels
        return float(model(rows, labels=rows).loss)

    def compare(label: str, weights: object, precision: str, theirs: float) -> None:
        ours = run.train(flags, init=weights, precision=precision, steps=0)
        run.check(
            abs(ours - theirs) <= LOSS_LIMITS[precision],
            f"{label} in {precision}: loss {ours:.6f}, transformers {theirs:.6f}, "
            f"apart by {abs(ours - theirs):.1e}",
        )

    flags: Flags = {"model": "gpt", "tokens": tokens, "batch": TOKEN_BATCH}
    published, before = hf_hub_download(HUB_NAME, "model.safetensors"), their_loss()
    for precision in LOSS_LIMITS:
        compare("distilgpt2", published, precision, before)

    run.train(flags | TUNING, init=published, save=tuned)
    weights = weights_in(load_file(tuned))
    model.load_state_dict(
        weights | {"lm_head.weight": weights["transformer.wte.weight"]}
    )
    after = their_loss()
    run.check(
        after < before,
        f"fine-tuning takes transformers' loss from {before:.4f} to {after:.4f}",
    )
    compare("fine-tuned", tuned, "fp32", after)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--clamp",
        type=Path,
        default=Path(__file__).resolve().parents[2] / "build/tools/clamp",
    )
    add("--models", nargs="*", choices=models.MODELS, default=list(models.MODELS))
    add("--distilgpt2", action="store_true", help=f"also {HUB_NAME}, a 350 MB download")
    add("--text", type=Path, default=Path("/usr/share/common-licenses/Apache-2.0"))
    add("--seed", type=int, default=0, help="of the initial weights")
    add("--threads", type=int, default=1, help="of PyTorch")
    args = parser.parse_args()
    for path in (args.clamp, args.text):
        if not path.is_file():
            parser.error(f"{path} is missing")

    torch.set_num_threads(args.threads)
    print(
        f"PyTorch {torch.__version__}. An error is the distance from its weights in fp64,"
    )
    print("as a share of how far training moved them.")
    with tempfile.TemporaryDirectory() as folder:
        run = Run(args.clamp.resolve(), args.text, Path(folder))
        for name in args.models:
            torch.manual_seed(args.seed)
            check_model(run, name)
        if args.distilgpt2:
            check_distilgpt2(run)
    return 1 if run.failures else 0


if __name__ == "__main__":
    sys.exit(main())
