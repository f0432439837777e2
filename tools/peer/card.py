"""Repeats a run of `clamp bench --json` in eager PyTorch, on the same device, and prints the ratio.

It takes that run's words, and the file whose last line of JSON is its result.
Above 1, libclamp is faster. Without PyTorch for that device it says so, and succeeds.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

try:
    import models
    import torch
except ImportError as error:
    print(f"PyTorch is not compared: {error}")
    sys.exit()

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
Work = Callable[[], object]


def find_device(name: str) -> torch.device | None:
    """OpenCL and CUDA give a card the same name, and PoCL's ends with the CPU's."""
    for index in range(torch.cuda.device_count()):
        if torch.cuda.get_device_name(index) == name:
            torch.cuda.set_device(index)
            return torch.device("cuda", index)
    return torch.device("cpu") if name.startswith(("pthread-", "cpu-")) else None


def median_ms(work: Work, device: torch.device, seconds: float) -> float:
    """As `clamp bench` takes it: each run waits for the device."""

    def once() -> float:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start)

    for _ in range(3):
        once()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        times.append(once())
    return median(times)


def product(size: int, dtype: torch.dtype, device: torch.device) -> Work:
    a, b = torch.empty(2, size, size, dtype=dtype, device=device).uniform_(-1, 1)
    return lambda: a @ b


def step(
    words: argparse.Namespace, dtype: torch.dtype, device: torch.device, nhwc: bool
) -> Work:
    """Upload, forward, backward and fused AdamW, under autocast."""
    layout = torch.channels_last if nhwc else torch.preserve_format
    model: torch.nn.Module
    if words.model == "gpt2":
        model = models.Gpt(models.GPT2_VOCABULARY, words.context, 768, 12)
        inputs, targets = torch.randint(
            models.GPT2_VOCABULARY, (2, words.batch, words.context)
        )
    else:
        model = models.ResNet18()
        inputs = torch.rand(words.batch, 3, 224, 224)
        targets = torch.randint(1000, (words.batch,))
    model, targets = model.to(device, memory_format=layout), targets.to(device)
    optimizer = models.make_optimizer(model, fused=True)
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)

    def train() -> None:
        batch = inputs.to(device).to(memory_format=layout), targets
        optimizer.zero_grad()
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            loss = models.loss_of(model, batch)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    return train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=("matmul", "step"))
    parser.add_argument("--ours", type=Path, required=True)
    parser.add_argument("--model", choices=("resnet18", "gpt2"), default="gpt2")
    parser.add_argument("--precision", help="ignored: each row of ours is repeated")
    parser.add_argument("--seconds", type=float, default=1)
    for name, default in ("--size", 1024), ("--batch", 1), ("--context", 1024):
        parser.add_argument(name, type=int, default=default)
    words = parser.parse_args()

    lines = words.ours.read_text(errors="replace").splitlines()
    ours = json.loads([line for line in lines if line.startswith("{")][-1])
    device = find_device(ours["device"])
    if device is None:
        print(f"PyTorch is not compared: it has no device named {ours['device']}")
        return
    torch.backends.cudnn.benchmark = True

    rows = []
    for row in ours["results"]:
        dtype = DTYPES[row["name"]]
        for nhwc in (False, True) if words.model == "resnet18" else (False,):
            work = (
                product(words.size, dtype, device)
                if words.benchmark == "matmul"
                else step(words, dtype, device, nhwc)
            )
            ms = median_ms(work, device, words.seconds)
            name, ratio = row["name"] + " channels_last" * nhwc, ms / row["ms"]
            print(
                f"{name}: PyTorch {ms:.2f} ms / libclamp {row['ms']:.2f}: {ratio:.2f}"
            )
            rows.append({"name": name, "ms": ms, "ratio": ratio})
    print(json.dumps({"pytorch": torch.__version__, "results": rows}))


if __name__ == "__main__":
    main()
