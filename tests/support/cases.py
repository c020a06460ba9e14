"""Made-up cases whose trials have workers, and their analysis."""

from percore.commands.run.command import Run
from percore.results.figures import Histogram
from percore.results.models import Case, CaseWorker, Host, Result, Trial, TrialWorker
from percore_workers.timing import histogram

BUSY = {"cpu:0.busy": 1, "cpu:1.busy": 1}


def histogram_of(*spans):
    recorded = histogram.Histogram()
    recorded.record(list(spans), 1)
    return Histogram(**vars(recorded))


def case_of_rounds(label, rounds, ms=10, kinds=("cpu",), status="ok"):
    """Each round is a rate, or each worker's rate and solo rate."""
    trials = []
    for number, measured in enumerate(rounds):
        pairs = measured if isinstance(measured, list) else [(measured, None)]
        workers = [
            TrialWorker(index=i, core="c", pid=1, cpus=[], calls=1, throughput=r, solo_throughput=s)
            for i, (r, s) in enumerate(pairs)
        ]
        trials.append(Trial(round=number, throughput=sum(r for r, _ in pairs), workers=workers))
    places = [
        CaseWorker(index=i, core="c", kind=kind, cpus=[], histogram=histogram_of(ms * 10**6))
        for i, kind in enumerate(kinds)
    ]
    return Case(
        id=label, label=label, model="m", backend="b", layout=label, batch=1, status=status,
        trials=trials, workers=places,
    )  # fmt: skip


def case_of_workers(
    rates, solo=(100, 100), cpu=(1, 1), waiting=(0, 0), sensors=BUSY, fall=1, rounds=3, **more
):
    """Each worker has one of the rates, and by default gives 100/s when alone."""

    def worker(i):
        usage = {
            "together": {"cpu": cpu[i], "waiting": waiting[i]},
            "solo": {"cpu": 1, "waiting": 0},
        }
        return TrialWorker(
            index=i, core=f"cpu:{i}", pid=1, cpus=[i], calls=1, throughput=rates[i],
            solo_throughput=solo[i], usage=usage, timeline=[1, 1, fall],
        )  # fmt: skip

    indices = range(len(rates))
    places = [CaseWorker(index=i, core=f"cpu:{i}", kind="cpu", cpus=[i]) for i in indices]
    for place, rate in zip(places, rates, strict=True):
        place.histogram, place.solo_histogram = histogram_of(int(1e9 / rate)), histogram_of(10**7)
    trial = {"throughput": sum(rates), "sensors": {"together": sensors}}
    trials = [Trial(round=n, workers=list(map(worker, indices)), **trial) for n in range(rounds)]
    known = {"id": "a", "model": "m", "backend": "b", "layout": "2x1", "batch": 1, "status": "ok"}
    return Case(**{**known, **more}, cores=[p.core for p in places], workers=places, trials=trials)


def analysed(*cases, **host):
    result = Result(cases=list(cases), rounds=3, host=Host(**host))
    return Run.analyse(result, 0.02, adaptive=False).cases


def findings(*cases, **host):
    return [(finding.code, finding.loss) for finding in analysed(*cases, **host)[0].findings]
