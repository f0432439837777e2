"""The work of `clamp bench`, done by PyTorch and by NumPy's OpenBLAS."""

import ctypes
import os
import time
from collections.abc import Callable
from statistics import median

# OpenBLAS must choose its own best kernel, and reads these when NumPy is imported.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import models
import numpy as np
import threadpoolctl
import torch

BATCH_SIZES = models.BATCH_SIZES
SEQUENCE_LENGTH = models.SEQUENCE_LENGTH
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

Work = Callable[[], float]  # does it once, and returns the milliseconds that count


def keep_freed_memory() -> None:
    """glibc gives large blocks back at once, and PyTorch's time then goes on page faults."""
    trim_threshold, mmap_max = -1, -4  # from malloc.h
    libc = ctypes.CDLL(None)
    if not (libc.mallopt(mmap_max, 0) and libc.mallopt(trim_threshold, -1)):
        raise OSError("mallopt failed, so the comparison would not be fair")


def forget_compiled() -> None:
    """Past a few versions of one function, torch.compile falls back to eager in silence."""
    torch.compiler.reset()


def use_threads(count: int) -> str:
    """Returns a line that names the peers."""
    torch.set_num_threads(count)
    threadpoolctl.threadpool_limits(count)
    blas = next(
        pool
        for pool in threadpoolctl.threadpool_info()
        if pool["internal_api"] == "openblas"
    )
    kernel = f"OpenBLAS {blas['version']} ({blas['architecture']})"
    return f"{count} threads; PyTorch {torch.__version__}; {kernel}"


def median_ms(work: Work, seconds: float) -> float:
    """As `clamp bench` takes it: two runs to warm up, then five or more."""
    work()
    work()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        times.append(work())
    time.sleep(0.2)  # idle threads spin for a while, and would slow the next contender
    return median(times)


def timed(action: Callable[[], object]) -> Work:
    def work() -> float:
        start = time.perf_counter()
        action()
        return 1e3 * (time.perf_counter() - start)

    return work


def random_batch(name: str) -> models.Batch:
    size = BATCH_SIZES[name]
    if name in ("gpt", "gpt2"):
        vocabulary = 256 if name == "gpt" else models.GPT2_VOCABULARY
        inputs, targets = torch.randint(vocabulary, (2, size, SEQUENCE_LENGTH))
        return inputs, targets
    shape, classes = ((3, 224, 224), 1000) if name == "resnet18" else ((1, 28, 28), 10)
    images = torch.rand(size, *shape).to(memory_format=torch.channels_last)
    return images, torch.randint(classes, (size,))


def step(name: str, precision: str, compiled: bool) -> Work:
    """Channels last, with fused AdamW, and for 16 bits under autocast."""
    model = (models.MODELS | models.LARGE_MODELS)[name]()
    model = model.to(memory_format=torch.channels_last)
    optimizer = models.make_optimizer(model, fused=True)
    scaler = torch.amp.GradScaler("cpu", enabled=precision == "fp16")
    batch = random_batch(name)
    loss_of = (
        torch.compile(models.loss_of, dynamic=False) if compiled else models.loss_of
    )

    def train() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", DTYPES[precision], enabled=precision != "fp32"):
            loss = loss_of(model, batch)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    return timed(train)


def autocast_slowdown(precision: str) -> float:
    """A small model's step under autocast, over that in fp32."""
    low, full = (median_ms(step("mlp", p, False), 0) for p in (precision, "fp32"))
    return low / full


def product(peer: str, rows: int, columns: int, depth: int, layout: str) -> Work:
    """By "OpenBLAS" in fp32, or else by PyTorch in bf16."""
    dtype = torch.float32 if peer == "OpenBLAS" else torch.bfloat16
    a, b = (
        torch.randn(width, height, dtype=dtype).T
        if letter == "t"
        else torch.randn(height, width, dtype=dtype)
        for letter, height, width in zip(layout, (rows, depth), (depth, columns))
    )
    out = torch.empty(rows, columns, dtype=dtype)
    if peer == "OpenBLAS":
        return timed(lambda: np.matmul(a.numpy(), b.numpy(), out=out.numpy()))
    return timed(lambda: torch.matmul(a, b, out=out))


def update(tensors: int, values: int) -> Work:
    """Check, unscale, clip and fused AdamW, on gradients that are made afresh each time."""
    parameters = [torch.nn.Parameter(torch.randn(values)) for _ in range(tensors)]
    optimizer = torch.optim.AdamW(parameters, fused=True)
    scaler = torch.amp.GradScaler("cpu")

    def apply() -> None:
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        scaler.step(optimizer)
        scaler.update()

    def work() -> float:
        for parameter in parameters:
            parameter.grad = scaler.scale(parameter.detach())
        return timed(apply)()

    return work
