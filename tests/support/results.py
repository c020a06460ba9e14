"""Made-up results, for what is computed from them."""

import itertools
import math
from random import Random

from percore.analysis.statistics import intervals
from percore.results.figures import Latency
from percore.results.models import Case, Host, Result, Trial

_BOOTS = itertools.count()


def case(rate, spread=0.01, rates=None, **fields):
    rates = rates or [rate * (1 + step * spread) for step in (-1, 0, 1)]
    usual = {"id": "a", "model": "m", "backend": "b", "layout": "2x1", "label": "2x1", "batch": 1}
    measured = Case(**usual | {"status": "ok", "whole_instance": True} | fields)
    measured.trials = [
        Trial(round=n, throughput=throughput, workers=[]) for n, throughput in enumerate(rates)
    ]
    measured.throughput = intervals.estimate(rates, 0.05)
    measured.latency_ms = measured.latency_ms or Latency(p50=2000 / measured.throughput.mean)
    return measured


def result(name, *cases, **host):
    """Unless it is given a `boot`, each result is from another machine."""
    host = Host(**{"instance_type": name, "boot": str(next(_BOOTS))} | host)
    return Result(status="complete", host=host, cases=list(cases))


def gate(runs, loss, cases=1):
    """The share of comparisons that come out worse, with 2% noise a file and 2% a trial."""
    from percore.commands.compare.comparison import compare

    random = Random(loss)

    def file(rate):
        measured = []
        for number in range(cases):
            file_rate = rate * math.exp(random.gauss(0, 0.02))
            rates = [file_rate * math.exp(random.gauss(0, 0.02)) for _ in range(5)]
            measured.append(case(0, rates=rates, id=str(number)))
        return [result("t", *measured)]

    verdicts = [compare(file(100), file(100 * (1 - loss)), 0.05).verdict for _ in range(runs)]
    return verdicts.count("worse") / runs
