"""The models of `clamp` in plain PyTorch, with the same parameter names and batches."""

import gzip
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
BATCH_SIZES = {"mlp": 256, "cnn": 128, "gpt": 8, "resnet18": 16, "gpt2": 1}
SEQUENCE_LENGTH = 128
GPT2_VOCABULARY = 50257
HEAD_SIZE = 64
INITIAL_STD = 0.02

Batch = tuple[Tensor, Tensor]  # inputs and targets


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc1 = nn.Linear(784, 512)
        self.fc2 = nn.Linear(512, 512)
        self.fc3 = nn.Linear(512, 10)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.fc3(F.relu(self.fc2(F.relu(self.fc1(images.flatten(1))))))
        return logits


class Cnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, 3, padding=1)
        self.conv2 = nn.Conv2d(32, 64, 3, padding=1)
        self.fc1 = nn.Linear(3136, 128)
        self.fc2 = nn.Linear(128, 10)

    def forward(self, images: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.conv1(images)), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        logits: Tensor = self.fc2(F.relu(self.fc1(x.flatten(1))))
        return logits


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(BasicBlock(inputs, width), BasicBlock(width, width))
            for inputs, width in ((64, 64), (64, 128), (128, 256), (256, 512))
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, images: Tensor) -> Tensor:
        x = F.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits: Tensor = self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))
        return logits


class Projection(nn.Module):
    """A linear layer whose weight is [in, out], as in Hugging Face's GPT-2."""

    def __init__(self, inputs: int, outputs: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(std * torch.randn(inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.T, self.bias)


class Block(nn.Module):
    def __init__(self, width: int, residual_std: float) -> None:
        super().__init__()

        def pair(first: str, outputs: int, hidden: int) -> nn.ModuleDict:
            into = Projection(width, outputs, INITIAL_STD)
            back = Projection(hidden, width, residual_std)
            return nn.ModuleDict({first: into, "c_proj": back})

        self.ln_1 = nn.LayerNorm(width)
        self.attn = pair("c_attn", 3 * width, width)
        self.ln_2 = nn.LayerNorm(width)
        self.mlp = pair("c_fc", 4 * width, 4 * width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2)
            for part in self.attn["c_attn"](self.ln_1(x)).chunk(3, -1)
        )
        heads = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attn["c_proj"](heads.transpose(1, 2).flatten(2))
        hidden = F.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh")
        return torch.add(x, self.mlp["c_proj"](hidden))


class Transformer(nn.Module):
    def __init__(
        self, vocabulary: int, positions: int, width: int, layers: int
    ) -> None:
        super().__init__()
        self.wte = nn.Embedding(vocabulary, width)
        self.wpe = nn.Embedding(positions, width)
        for table in (self.wte, self.wpe):
            nn.init.normal_(table.weight, std=INITIAL_STD)
        residual_std = INITIAL_STD / (2 * layers) ** 0.5
        self.h = nn.Sequential(*(Block(width, residual_std) for _ in range(layers)))
        self.ln_f = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        x: Tensor = self.ln_f(self.h(self.wte(ids) + self.wpe.weight[: ids.shape[1]]))
        return x


class Gpt(nn.Module):
    """GPT-2 without dropout. The token table is also the output's weight."""

    def __init__(
        self,
        vocabulary: int = 256,
        positions: int = SEQUENCE_LENGTH,
        width: int = 256,
        layers: int = 4,
    ) -> None:
        super().__init__()
        self.transformer = Transformer(vocabulary, positions, width, layers)

    def forward(self, ids: Tensor) -> Tensor:
        return F.linear(self.transformer(ids), self.transformer.wte.weight)


MODELS: dict[str, Callable[[], nn.Module]] = {"mlp": Mlp, "cnn": Cnn, "gpt": Gpt}

# Those that only `clamp bench` has.
LARGE_MODELS: dict[str, Callable[[], nn.Module]] = {
    "resnet18": ResNet18,
    "gpt2": lambda: Gpt(GPT2_VOCABULARY, positions=1024, width=768, layers=12),
}


def make_optimizer(model: nn.Module, fused: bool = False) -> torch.optim.AdamW:
    return torch.optim.AdamW(model.parameters(), lr=1e-3, fused=fused)


def loss_of(model: nn.Module, batch: Batch) -> Tensor:
    inputs, targets = batch
    return F.cross_entropy(model(inputs).flatten(0, -2), targets.flatten())


def read_idx(name: str, header_size: int) -> Tensor:
    data = gzip.decompress((FASHION_MNIST / name).read_bytes())
    return torch.tensor(np.frombuffer(data, np.uint8, offset=header_size))


def fashion_mnist(part: str = "train") -> Batch:
    """Images [count, 1, 28, 28] from 0 to 1, and labels. The other part is "t10k"."""
    images = read_idx(f"{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    return images / 255, read_idx(f"{part}-labels-idx1-ubyte.gz", 8).long()


def windows(tokens: Tensor) -> Batch:
    """A sequence as rows that do not overlap, each with the tokens that follow its own."""
    length = min(SEQUENCE_LENGTH, len(tokens) - 1)
    used = (len(tokens) - 1) // length * length
    return tokens[:used].view(-1, length), tokens[1 : used + 1].view(-1, length)


def examples(model: str, text: Path | None = None) -> Batch:
    """All the training data: Fashion-MNIST, or for gpt the bytes of `text`."""
    if model != "gpt":
        return fashion_mnist()
    if text is None:
        raise ValueError("gpt needs a text")
    return windows(torch.tensor(np.fromfile(text, np.uint8)).long())


def batches(data: Batch, size: int) -> Iterator[Batch]:
    """Without end, in the order of --no-shuffle. An epoch's last batch may be short."""
    while True:
        yield from zip(torch.split(data[0], size), torch.split(data[1], size))
