"""From the tokens that were counted in each trial to a language model's figures."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from percore.analysis.latency import latency, pooled
from percore.analysis.statistics import intervals
from percore.results.figures import Estimate, Histogram
from percore.results.models import Trial
from percore.results.tokens import TokenCounts, Tokens


def of_trials(trials: Sequence[Trial], risk: float, copy: int | None = None) -> Tokens | None:
    """Return the figures of all the copies in some trials, or those of one."""
    by_trial = (trial.workers if copy is None else [trial.workers[copy]] for trial in trials)
    return figures([[w.tokens for w in workers if w.tokens] for workers in by_trial], risk)


def figures(trials: Sequence[Sequence[TokenCounts]], risk: float = 0.05) -> Tokens | None:
    """Return the figures of some trials, each given as the counts of its copies."""
    if not trials or not all(trials):
        return None
    total = added([counts for copies in trials for counts in copies])
    inputs = [sum(counts.input_inside / counts.seconds for counts in copies) for copies in trials]
    outputs = [sum(counts.output_inside / counts.seconds for counts in copies) for copies in trials]
    input_per_second, by_trial = intervals.estimate(inputs, risk), list(map(added, trials))
    assert input_per_second
    cached = total.cached_tokens if total.prompt_tokens else None
    return Tokens(
        input_per_second=input_per_second,
        output_per_second=intervals.estimate(outputs, risk) if any(outputs) else None,
        prompt_tokens=total.prompt_tokens / total.requests if total.requests else None,
        output_tokens=total.output_tokens / total.requests if total.output_tokens else None,
        cached_share=None if cached is None else cached / total.prompt_tokens,
        ttft_ms=latency([total.ttft]),
        tpot_ms=latency([total.tpot]),
        longest_gap_ms=latency([total.longest_gap]),
        median_ttft_ms=_median((counts.ttft for counts in by_trial), risk),
        median_tpot_ms=_median((counts.tpot for counts in by_trial), risk),
    )


def without_times(tokens: Tokens | None) -> Tokens | None:
    """Return only the rates and lengths, for load whose queue had not settled."""
    times = [name for name in Tokens.model_fields if name.endswith("_ms")]
    return tokens.model_copy(update=dict.fromkeys(times)) if tokens else None


def over(counts: TokenCounts, seconds: float) -> TokenCounts:
    """Return the counts of load that was kept up with, as if its arrivals had taken so long.

    By luck, a brief window's arrivals come faster or slower than their rate.
    """
    inside = {"input_inside": counts.prompt_tokens, "output_inside": counts.output_tokens}
    return counts.model_copy(update={**inside, "seconds": seconds})


def added(windows: Sequence[TokenCounts]) -> TokenCounts:
    """Return the counts of some windows as those of one."""
    cached = [counts.cached_tokens for counts in windows if counts.cached_tokens is not None]
    return TokenCounts(
        seconds=sum(counts.seconds for counts in windows),
        input_inside=sum(counts.input_inside for counts in windows),
        output_inside=sum(counts.output_inside for counts in windows),
        requests=sum(counts.requests for counts in windows),
        prompt_tokens=sum(counts.prompt_tokens for counts in windows),
        output_tokens=sum(counts.output_tokens for counts in windows),
        cached_tokens=sum(cached) if cached else None,
        ttft=_merged(counts.ttft for counts in windows),
        tpot=_merged(counts.tpot for counts in windows),
        longest_gap=_merged(counts.longest_gap for counts in windows),
    )


def _merged(histograms: Iterable[Histogram]) -> Histogram:
    return Histogram(**vars(pooled(histograms)))


def _median(trials: Iterable[Histogram], risk: float) -> Estimate | None:
    medians = [pooled([trial]).percentile(50) / 1e6 for trial in trials if trial.samples]
    return intervals.estimate(medians, risk)
