"""Made-up results of a language model's server."""

from percore.analysis import tokens
from percore.results.figures import Histogram
from percore.results.models import Capacity, TrialWorker
from percore.results.tokens import TokenCounts
from percore.targets import TokenTarget
from percore_workers.timing.histogram import Histogram as Counter
from support import served_results

OUTPUT = 200


def counts(rate, ttft_ms, tpot_ms):
    def histogram(ms):
        counter = Counter()
        counter.record([round(ms * 1e6)], 1)
        return Histogram(**vars(counter))

    return TokenCounts(
        seconds=1, input_inside=1000 * rate, output_inside=OUTPUT * rate, requests=1,
        prompt_tokens=1000, output_tokens=OUTPUT, ttft=histogram(ttft_ms), tpot=histogram(tpot_ms),
    )  # fmt: skip


def case(rate, ttft_ms=500, tpot_ms=50, **fields):
    usual = {"api": "chat", "lengths": {"prompt_tokens": 1000, "output_tokens": OUTPUT}}
    made = served_results.case(rate, **usual | fields)
    for trial in made.trials:
        counted = counts(trial.throughput, ttft_ms, tpot_ms)
        place = {"index": 0, "core": "cpu:0", "pid": 1, "cpus": [0]}
        trial.workers = [TrialWorker(**place, calls=1, throughput=rate, tokens=counted)]
        trial.p50_ms = 1000
    made.tokens = tokens.of_trials(made.trials, 0.05)
    return made


def limit(predicted, ttft_ms=2000, tpot_ms=100, attainment=0.99):
    """Return the capacities of a case that proved 0.8 of this limit, or that has none."""
    target = str(TokenTarget.of(ttft_ms and ttft_ms / 1e3, tpot_ms and tpot_ms / 1e3, attainment))
    asked = {"target": target, "ttft_ms": ttft_ms, "tpot_ms": tpot_ms, "attainment": attainment}
    if not predicted:
        return [Capacity(**asked)]
    return served_results.limit(predicted, percentile=None, limit_ms=None, **asked)
