"""Fine-tunes a model with tools/examples/lora and with transformers and PEFT, and compares.

    python tools/peer/lora.py [MODEL]

Both start from the adapters that the example makes. PEFT computes in fp32. It fails unless
the losses agree, and PEFT generates the example's tokens from the example's trained adapters.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from peft import PeftModel

EXAMPLE = Path(__file__).resolve().parents[2] / "build/tools/examples/lora"
TEXT = Path("/usr/share/common-licenses/Apache-2.0")
STEPS, LENGTH, PROMPT, GENERATED, TOLERANCE = 10, 128, 16, 24, 1e-2


def adapted(model: Path, adapters: Path) -> Any:
    base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    return PeftModel.from_pretrained(base, adapters, is_trainable=True)


def train(
    model: Any, ids: torch.Tensor, shape: tuple[int, int], steps: int, lr: float
) -> list[float]:
    """As the example does, on batches of this shape. Gives each step's loss."""
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr, weight_decay=0)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, steps)
    size, losses = shape[0] * shape[1], []
    for step in range(steps):
        start = step % ((len(ids) - 1) // size) * size
        logits = model(ids[start : start + size].view(shape)).logits.flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits, ids[start + 1 :][:size])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def generate(model: Any, prompt: torch.Tensor, count: int) -> list[int]:
    prompt = prompt[None]
    made = model.eval().generate(
        input_ids=prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=count,
        do_sample=False,
    )
    return list(made[0, prompt.shape[1] :].tolist())


def example(model: Path, **flags: object) -> list[dict[str, Any]]:
    words = [
        str(word) for flag, value in flags.items() for word in (f"--{flag}", value)
    ]
    done = subprocess.run([EXAMPLE, model, *words], check=True, stdout=subprocess.PIPE)
    return [json.loads(line) for line in done.stdout.splitlines()]


def compare(model: Path, work: Path) -> bool:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    ids = torch.tensor(tokenizer.encode(" ".join(TEXT.read_text().split())))
    np.save(work / "ids.npy", ids)
    np.save(work / "prompt.npy", ids[:PROMPT])
    example(model, save=work / "start")
    *steps, made, memory = example(
        model,
        train=work / "ids.npy",
        steps=STEPS,
        length=LENGTH,
        save=work / "tuned",
        prompt=work / "prompt.npy",
        generate=GENERATED,
    )

    losses = train(adapted(model, work / "start"), ids, (1, LENGTH), STEPS, 1e-3)
    errors = [
        abs(ours["loss"] - loss) for ours, loss in zip(steps, losses, strict=True)
    ]
    for ours, loss in zip(steps, losses):
        print(f"step {ours['step']:2}: {ours['loss']:.5f}, and in PEFT {loss:.5f}")
    tokens = generate(adapted(model, work / "tuned"), ids[:PROMPT], GENERATED)
    size = (work / "tuned/adapter_model.safetensors").stat().st_size
    print(f"largest difference {max(errors):.1e}")
    print(f"libclamp: {tokenizer.decode(made['tokens'])!r}")
    print(f"PEFT:     {tokenizer.decode(tokens)!r}")
    print(f"peak {memory['peak_bytes'] / 1e6:.0f} MB, adapters {size / 1e6:.2f} MB")
    return bool(max(errors) <= TOLERANCE and tokens == made["tokens"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct"
    )
    name = parser.parse_args().model
    if not Path(name).is_dir():
        name = snapshot_download(name, allow_patterns=["*.json", "*.safetensors"])
    with tempfile.TemporaryDirectory() as work:
        if not compare(Path(name), Path(work)):
            sys.exit("libclamp and PEFT disagree")


if __name__ == "__main__":
    main()
