"""The planted language model on a fake clock, and a search against it."""

import itertools
import random

import numpy as np

from percore.capacity import lead_in
from percore.capacity.queue_model import Arrivals
from percore.capacity.replies import Replies
from percore.capacity.server_search import ServerSearch
from percore.results.models import ClientUse
from percore.targets import TokenTarget
from support import token_server
from support.token_server import Costs

_MIXED = [(prompt, output) for prompt in (32, 64, 64, 256) for output in (8, 16, 32, 96)]
# Each has its costs, the lengths of its requests, a target, and the limit that binds.
KINDS = {
    "few slots": (Costs(4, 0.5, 10, 2), [(64, 32)], TokenTarget.of(1, 0.05), "ttft"),
    "many slots": (Costs(32, 0.5, 10, 2), [(64, 32)], TokenTarget.of(1, 0.04), "tpot"),
    "mixed lengths": (Costs(8, 0.5, 10, 1), _MIXED, TokenTarget.of(1, 0.1), "ttft"),
    "slow": (Costs(4, 2, 25, 8), [(64, 32)], TokenTarget.of(3, 0.2, 0.9), "ttft"),
    "loose": (Costs(4, 0.5, 10, 2), [(64, 16)], TokenTarget.of(2, 0.1, 0.9), "ttft"),
    "large batch": (Costs(256, 0.02, 12, 0.1), [(500, 150)], TokenTarget.of(2, 0.03), "tpot"),
    "four in five": (Costs(32, 0.5, 10, 2), [(64, 32)], TokenTarget.of(None, 0.04, 0.8), "tpot"),
}


class ImaginedModel:
    """As the real client does, this sends load before and after the requests that are judged."""

    def __init__(self, costs, lengths, seed=0):
        self.costs, self.lengths, self.random = costs, lengths, random.Random(seed)
        self.typical = tuple(np.mean(lengths, axis=0).round().astype(int).tolist())
        [lone] = token_server.simulate(costs, [0], [self.typical])
        full = token_server.simulate(costs, [0] * 2 * costs.slots, itertools.repeat(self.typical))
        full_s = lone.first + np.mean([request.last - request.first for request in full])
        self.pace = lead_in.Pace(lone.last, full_s, len(full) / full[-1].last)
        self.clock, self.say = 0.0, lambda line: None

    def now(self):
        return self.clock

    def offer(self, arrivals, limit_s, rows=None):
        count, times, drawn = len(arrivals), arrivals, [self.typical]
        if count > 1:
            times, repeated = lead_in.surrounded(arrivals, self.pace, 3 * self.pace.full_s)
            drawn = np.array(self.random.choices(self.lengths, k=count))[repeated]
        order = times.argsort(kind="stable")
        sent = token_server.simulate(
            self.costs, (times[order] / 1e9).tolist(), np.array(drawn)[order].tolist()
        )
        judged = [sent[place] for place in order.argsort()[:count]]
        latency = np.array([request.last - request.arrived for request in judged])
        seconds = max(request.last for request in judged) + latency.mean() * (count > 1)
        self.clock += seconds + 0.05
        token_times = {
            name: (np.array([getattr(request, name) for request in judged]) * 1e9).astype(np.int64)
            for name in ("ttft", "tpot")
        }
        return Replies(
            (latency * 1e9).astype(np.int64), np.zeros(count, bool), {}, 0, seconds, False,
            ClientUse(processes=1, cpu=0.1), token_times=token_times,
        )  # fmt: skip


def peak_of(costs, lengths):
    drawn = random.Random(0).choices(lengths, k=3000)
    return len(drawn) / token_server.simulate(costs, [0] * len(drawn), drawn)[-1].last


def truth(costs, lengths, target, count=30_000):
    limits = target.ttft_s, target.tpot_s, target.attainment
    return token_server.true_limit(costs, lengths, *limits, count)


def search(costs, lengths, target, budget_s=150, seed=0, peak=0):
    model = ImaginedModel(costs, lengths, seed)
    found = ServerSearch(model, peak or peak_of(costs, lengths), [target], Arrivals(seed))
    found.narrow(target, budget_s)
    return found.capacity(target), found, model
