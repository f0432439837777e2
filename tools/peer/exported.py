"""Real models through ONNX, beside PyTorch and beside libclamp's built-in ones.

exported.py t5 FOLDER      Flan-T5-small in fp16: its losses, its weights back, and the printed fix
exported.py speed FOLDER   exported ResNet-18 and GPT-2 small, over the built-in models
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

import models
import torch
import transformers

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tools" / "python"))
import clamp_torch

T5 = "google/flan-t5-small"
PAIRS = [
    ("The bridge is closed until Monday.", "Die Brücke ist bis Montag gesperrt."),
    ("I lost my umbrella on the bus.", "Ich habe meinen Regenschirm im Bus verloren."),
    ("How much does a ticket cost?", "Wie viel kostet eine Fahrkarte?"),
    (
        "They planted twelve apple trees in spring.",
        "Sie pflanzten im Frühling zwölf Apfelbäume.",
    ),
    ("The soup needs more salt.", "Die Suppe braucht mehr Salz."),
    ("Our neighbour teaches chemistry.", "Unser Nachbar unterrichtet Chemie."),
    ("It rained all night.", "Es hat die ganze Nacht geregnet."),
    (
        "Please close the window before you leave.",
        "Bitte schließ das Fenster, bevor du gehst.",
    ),
]
STEPS, BATCH, RATE, TOLERANCE = 8, 4, 1e-4, 5e-3
ROUNDS = 3


def clamp(*words: object) -> Any:
    command = [
        str(word) for word in (ROOT / "build" / "tools" / "clamp", *words, "--json")
    ]
    return json.loads(
        subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[
            -1
        ]
    )


def t5_model() -> Any:
    return transformers.T5ForConditionalGeneration.from_pretrained(
        T5, dropout_rate=0
    ).float()


def t5_data() -> dict[str, torch.Tensor]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    sources = [f"translate English to German: {english}" for english, _ in PAIRS]
    data = dict(tokenizer(sources, padding=True, return_tensors="pt"))
    labels = tokenizer(
        [german for _, german in PAIRS], padding=True, return_tensors="pt"
    ).input_ids
    return data | {"labels": labels.masked_fill(labels == tokenizer.pad_token_id, -100)}


def check_t5(folder: Path) -> bool:
    model, data = t5_model(), t5_data()
    batches = [{name: x[i : i + BATCH] for name, x in data.items()} for i in (0, BATCH)]
    clamp_torch.export(
        model,
        batches[0] | {"use_cache": False},
        folder / "t5.onnx",
        folder / "batch.npz",
    )
    clamp_torch.save_data(data, folder / "train.npz")
    result = clamp(
        "train", "--model", folder / "t5.onnx", "--data", folder / "train.npz", "--no-shuffle",
        "--batch", BATCH, "--steps", STEPS, "--optimizer", "adamw", "--lr", RATE,
        "--log", folder / "log", "--save", folder / "t5.safetensors",
    )  # fmt: skip
    optimizer, distance = torch.optim.AdamW(model.train().parameters(), RATE), 0.0
    for step, line in enumerate((folder / "log").read_text().splitlines()):
        optimizer.zero_grad()
        loss = model(**batches[step % 2]).loss
        loss.backward()
        optimizer.step()
        distance = max(distance, abs(loss.item() - json.loads(line)["loss"]))
    print(
        f"losses within {distance:.2g} of PyTorch's in fp32, with the pins {result['pinned']}"
    )

    trained = t5_model()
    clamp_torch.load(trained, folder / "t5.safetensors")
    ours, theirs = (m(**batches[0]).loss.item() for m in (trained, model))
    print(f"loaded back, the loss is {ours:.5f}; trained in PyTorch, {theirs:.5f}")

    audit = clamp(
        "audit", "--model", folder / "t5.onnx", "--data", folder / "batch.npz"
    )
    model = t5_model()
    with torch.no_grad(), torch.autocast("cpu", torch.float16):
        before = model(**batches[0]).loss.item()
        exec(audit["pytorch_fix"], {"model": model})  # noqa: S102
        after = model(**batches[0]).loss.item()
    print(
        f"PyTorch's autocast: {before:.5f}, with the fix {after:.5f}; fp32 {audit['fp32_loss']:.5f}"
    )
    distances = distance, abs(ours - theirs), abs(after - audit["fp32_loss"])
    return result["applied"] == STEPS and all(d <= TOLERANCE for d in distances)


def compare_speed(
    name: str,
    model: torch.nn.Module,
    batch: dict[str, Any],
    flags: list[str],
    folder: Path,
) -> None:
    path, size = folder / f"{name}.onnx", models.BATCH_SIZES[name]
    clamp_torch.export(model, batch, path, folder / "batch.npz")
    times, memory = [], []
    for _ in range(ROUNDS):
        exported = clamp(
            "train", "--model", path, "--data", folder / "batch.npz", "--batch", size,
            "--steps", 6, "--lr", 1e-5, "--check-every", 0, *flags,
        )  # fmt: skip
        context = ["--context", models.SEQUENCE_LENGTH] if name == "gpt2" else []
        built_in = clamp(
            "bench", "step", "--model", name, "--precision", "fp16", "--seconds", 5,
            "--check-every", 0, *context,
        )["results"][0]  # fmt: skip
        times.append(exported["step_ms"] / built_in["ms"])
        memory.append(exported["peak_bytes"] / built_in["peak_bytes"])
    print(
        f"{name}: {median(times):.2f} times the step time, {median(memory):.2f} times the memory"
    )


def check_speed(folder: Path) -> bool:
    size = models.BATCH_SIZES["resnet18"]
    images = {
        "images": torch.rand(size, 3, 224, 224),
        "target": torch.randint(1000, (size,)),
    }
    compare_speed(
        "resnet18", models.ResNet18(), images, ["--loss", "cross-entropy"], folder
    )
    config = transformers.GPT2Config(attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    ids = torch.randint(
        config.vocab_size, (models.BATCH_SIZES["gpt2"], models.SEQUENCE_LENGTH)
    )
    text = {"input_ids": ids, "labels": ids, "use_cache": False}
    compare_speed("gpt2", transformers.GPT2LMHeadModel(config), text, [], folder)
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("check", choices=["t5", "speed"])
    parser.add_argument("folder", type=Path, help="for the exports, which take 2 GB")
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    sys.exit(
        not (check_t5 if arguments.check == "t5" else check_speed)(arguments.folder)
    )
