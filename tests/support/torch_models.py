"""Small torch models, for `torch:FILE.py:FUNC`."""

import os

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 32), nn.Dropout(), nn.ReLU(), nn.Linear(32, 4))

    def forward(self, x, extra=None, scale=1.0):
        logits = self.layers(x + extra["shift"] if extra else x) * scale
        return {"logits": logits, "pair": (logits.softmax(-1), None)}


def net(batch):
    torch.manual_seed(int.from_bytes(os.urandom(4), "big"))  # Other weights in every process.
    kwargs = {"extra": {"shift": torch.rand(batch, 16)}, "scale": 2.0}
    return Net(), (torch.rand(batch, 16),), kwargs


def linear(batch):
    return nn.Linear(16, 4), torch.rand(batch, 16)


def time_major(batch):
    return nn.GRU(4, 4), (torch.rand(7, batch, 4),)


def ignores_batch(batch):
    return nn.Linear(16, 4), (torch.rand(5, 16),)


def flattens_tokens(batch):
    return nn.Linear(16, 4), (torch.rand(batch * 10, 16),)


class Autocast(nn.Linear):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x)


def autocast(batch):
    return Autocast(16, 4), (torch.rand(batch, 16),)


class Unexportable(nn.Linear):
    def forward(self, x):
        return super().forward(torch.from_numpy(x.numpy().copy())) if x.sum() > 0 else x


def unexportable(batch):
    return Unexportable(16, 4), (torch.rand(batch, 16),)


class Fickle(nn.Module):
    """Takes another branch from its 400th call on."""

    calls, late = 0, False

    def count(self):
        self.calls += 1
        self.late = self.calls > 400

    def forward(self, x):
        self.count()
        return x.cos() if self.late else x.sin()


def fickle(batch):
    # Here, because it imports Dynamo, which would cost every model in this file a second.
    Fickle.count = torch.compiler.disable(Fickle.count)
    return Fickle(), (torch.rand(batch, 4),)


def not_a_module(batch):
    return torch.relu, ()


class Policy(nn.Linear):
    def forward(self, x):
        return torch.distributions.Normal(super().forward(x), x, validate_args=False), x.sum()


def policy(batch):
    return Policy(4, 4), torch.rand(batch, 4)


class Decays(nn.Module):
    def forward(self, x):
        return x.div_(255)


def decays(batch):
    return Decays(), torch.rand(batch, 4)


def sized(batch, length):
    return torch.nn.Linear(4, 2), (torch.rand(batch, length, 4),)


def sized_inside(batch, length):
    """The size changes the module, so its shapes cannot share one."""
    return torch.nn.Linear(length, 2), (torch.rand(batch, length),)
