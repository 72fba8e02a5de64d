"""The reference workloads as PyTorch models: the one definition of "the same work"."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Batch = tuple[Tensor, Tensor]


class LeNet(nn.Module):
    """The LeNet variant of Dive into Deep Learning, section 13.5."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 20, 3)
        self.conv2 = nn.Conv2d(20, 50, 5)
        self.fc1 = nn.Linear(800, 128)
        self.fc2 = nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = F.avg_pool2d(F.relu(self.conv1(x)), 2)
        x = F.avg_pool2d(F.relu(self.conv2(x)), 2)
        return self.fc2(F.relu(self.fc1(x.flatten(1))))


def resnet(depth: int, classes: int) -> nn.Module:
    import torchvision

    return getattr(torchvision.models, f"resnet{depth}")(num_classes=classes)


def bert() -> nn.Module:
    from transformers import BertConfig, BertForSequenceClassification

    return BertForSequenceClassification(BertConfig(num_labels=2))


def gpt2() -> nn.Module:
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False))


def images(channels: int, side: int, classes: int) -> Callable[[int], Batch]:
    return lambda n: (torch.randn(n, channels, side, side), torch.randint(classes, (n,)))


def classify(out: object, target: Tensor) -> Tensor:
    logits: Tensor = getattr(out, "logits", out)
    return F.cross_entropy(logits.flatten(0, -2), target.flatten())


def sgd(params: Iterable[Tensor], **options: bool) -> torch.optim.Optimizer:
    return torch.optim.SGD(params, lr=0.01, **options)


def momentum(params: Iterable[Tensor], **options: bool) -> torch.optim.Optimizer:
    return torch.optim.SGD(params, lr=0.01, momentum=0.9, **options)


def adam(params: Iterable[Tensor], **options: bool) -> torch.optim.Optimizer:
    return torch.optim.Adam(params, lr=1e-3, **options)


def adamw(params: Iterable[Tensor], **options: bool) -> torch.optim.Optimizer:
    return torch.optim.AdamW(params, lr=2e-5, **options)


@dataclass(frozen=True)
class Workload:
    model: Callable[[], nn.Module]
    batch_size: int
    batch: Callable[[int], Batch]
    optimizer: Callable[..., torch.optim.Optimizer]
    loss: Callable[[object, Tensor], Tensor] = classify


WORKLOADS = {
    "linear": Workload(
        lambda: nn.Linear(1024, 512),
        64,
        lambda n: (torch.randn(n, 1024), torch.randn(n, 512)),
        sgd,
        F.mse_loss,
    ),
    "lenet": Workload(LeNet, 256, images(1, 28, 10), sgd),
    "resnet18-cifar": Workload(lambda: resnet(18, 10), 64, images(3, 32, 10), adam),
    "resnet18": Workload(lambda: resnet(18, 1000), 16, images(3, 224, 1000), momentum),
    "resnet50": Workload(lambda: resnet(50, 1000), 16, images(3, 224, 1000), momentum),
    "bert": Workload(
        bert, 8, lambda n: (torch.randint(30522, (n, 128)), torch.randint(2, (n,))), adamw
    ),
    "gpt2": Workload(
        gpt2, 4, lambda n: (torch.randint(50257, (n, 64)), torch.randint(50257, (n, 64))), adamw
    ),
}
