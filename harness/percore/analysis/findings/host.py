"""Causes on the host."""

from __future__ import annotations

from math import fsum
from statistics import fmean

from percore import text
from percore.analysis.findings.evidence import Evidence, finding, mean
from percore.analysis.servers import client_cpus_shared
from percore.results.models import Case, Finding, Trial

# An undisturbed worker waits for its CPU under 3% of the time; beside one busy process, half.
_WAITING = 0.15
# Threads that hand work to each other wait for a moment each time, even on an idle CPU. So waiting
# shows a shortage of CPUs only if more threads were ready than there are CPUs, by a clear margin.
_CROWDED = 1.1
# /proc/stat counts in ticks of 10 ms, so a short turn's figure can be 5% out.
_FOREIGN = 0.15
_SPOILING = 0.08  # A smaller loss to other processes cannot be told from the error of those ticks.
# A quota that is never reached throttles no period at all.
_THROTTLED = 0.2
_RECOVERED = 0.95  # This share of the best early rate counts as a return to it.
# Workers that use less of a quota than this are not what exhausts it.
_OWN_PART = 0.5
# Two experiments of a few seconds each differ by up to a tenth through noise alone.
_NEIGHBOURS_DIFFER = 0.15
# In single trials of 0.8 s, a healthy worker kept 0.87 or more beside its peers, and beside memory
# traffic it gave 0.94 or more of its rate beside compute.
_KEPT_AT_MOST, _STREAMING_AT_MOST = 0.85, 0.92
_STOP_THEM = "Find them with `top -1` and stop them, or avoid those CPUs with --cores."


def _throttled_share(evidence: Evidence) -> float:
    periods = evidence.sensor("cgroup.periods")
    return (evidence.sensor("cgroup.throttled_periods") or 0) / periods if periods else 0.0


def _lost_waiting(evidence: Evidence, index: int | None = None) -> float:
    """Return the share of the time that a worker could have run, but stood in a run queue."""
    waiting, running = (evidence.usage(field, index=index) or 0 for field in ("waiting", "cpu"))
    return waiting / max(1, waiting + running)


def _foreign(evidence: Evidence, cpus: list[int]) -> float:
    """Return the share of those CPUs that went to anything but the case's workers."""
    ours = sum(
        (evidence.usage("cpu", index=worker.index) or 0)
        * len(set(worker.cpus) & set(cpus))
        / len(worker.cpus)
        for worker in evidence.case.workers
    )
    ours += client_cpus_shared(evidence.case)  # All of it may have run on these CPUs.
    return (sum(evidence.sensor(f"cpu:{number}.busy") or 0 for number in cpus) - ours) / len(cpus)


def _disturbed(evidence: Evidence) -> dict[int, float]:
    # One busy process holds up a whole team of threads, however many CPUs the team has.
    shares = {
        worker.index: _foreign(evidence, worker.cpus) * min(4, len(worker.cpus))
        for worker in evidence.case.workers
        if _lost_waiting(evidence, worker.index) > _WAITING / 2
    }
    return {index: share for index, share in shares.items() if share > _FOREIGN}


def cpu_throttled(evidence: Evidence) -> Finding | None:
    """Report a cgroup quota that stopped the workers."""
    if (share := _throttled_share(evidence)) < _THROTTLED:
        return None
    used, quota = (evidence.usage("cpu") or 0) * len(evidence.case.workers), evidence.host.cpu_quota
    loss = max(evidence.loss, _lost_waiting(evidence))
    if quota and used < _OWN_PART * quota and loss < _WAITING / 2:
        return None  # Other processes in the cgroup used the quota, and the workers lost nothing.
    return finding(
        "cpu_throttled",
        f"A cgroup quota{f' of {quota:g} CPUs' if quota else ''} stopped the workers in "
        f"{share:.0%} of its periods; together they got {used:.2f} CPUs.",
        "Raise the container's CPU limit, or use a layout that fits inside it.",
        loss,
        throttled_share=share,
        quota=quota,
        cpus_used=used,
    )


def foreign_load(evidence: Evidence) -> Finding | None:
    """Report other processes, or other guests, that took the workers' CPUs."""
    workers = evidence.case.workers
    if disturbed := _disturbed(evidence):
        worst = workers[max(disturbed, key=disturbed.__getitem__)]
        share, waited = _foreign(evidence, worst.cpus), _lost_waiting(evidence, worst.index)
        return finding(
            "foreign_load",
            f"Other processes took {share:.0%} of CPU {text.ranges(worst.cpus)}, and the worker on "
            f"{worst.core} waited for it {waited:.0%} of the time.",
            _STOP_THEM,
            sum(_lost_waiting(evidence, index) for index in disturbed) / len(workers),
            cores=[workers[index].core for index in disturbed],
            foreign_share=share,
            waiting_share=waited,
        )
    steal = mean(evidence.sensor(f"cpu:{n}.steal") for worker in workers for n in worker.cpus) or 0
    if steal > _FOREIGN and not evidence.case.accelerated:
        return finding(
            "foreign_load",
            f"The hypervisor gave {steal:.0%} of these CPUs' time to other guests.",
            "Use a dedicated instance; on a burstable one, check its CPU credits.",
            steal,
            steal=steal,
        )
    return beside_a_deployed_server(evidence.case)


def beside_a_deployed_server(case: Case) -> Finding | None:
    """Report other processes that took the CPUs of a server whose workers are not counted apart."""
    if (loss := mean(trial.lost_to_others for trial in case.trials) or 0) < _SPOILING:
        return None
    message = f"Other processes took {loss:.0%} of the server's CPU time."
    return finding("foreign_load", message, _STOP_THEM, loss)


def lost_to_other_processes(case: Case) -> float:
    """Return the share of a case's rate that other processes took, or 0 if that is small.

    What a hypervisor takes does not count, since that comes with the instance type.
    """
    findings = (found for found in case.findings if found.code == "foreign_load")
    loss = max((found.loss or 0 for found in findings if "steal" not in found.evidence), default=0)
    return loss if loss >= _SPOILING else 0


def oversubscribed(evidence: Evidence) -> Finding | None:
    """Report workers that keep more threads ready than they have CPUs."""
    workers = evidence.case.workers
    cpus = sorted({number for worker in workers for number in worker.cpus})
    waited = _lost_waiting(evidence)
    if (
        waited < _WAITING
        or _foreign(evidence, cpus) > _FOREIGN
        or _throttled_share(evidence) > _THROTTLED
    ):
        return None
    runnable = ((evidence.usage("cpu") or 0) + (evidence.usage("waiting") or 0)) * len(workers)
    if runnable < _CROWDED * len(cpus):
        return None
    if sum(len(worker.cpus) for worker in workers) > len(cpus):
        step = "Use fewer workers, or fewer threads in each."
    else:  # No CPU is shared, so each worker crowds its own.
        step = "Have the workload start fewer threads or processes, or give a worker more CPUs."
    return finding(
        "oversubscribed",
        f"The {'worker' if len(workers) == 1 else 'workers'} kept {runnable:.1f} threads ready to "
        f"run on {text.counted(len(cpus), 'CPU')}, "
        f"so each waited for one {waited:.0%} of the time.",
        step,
        # A worker that crowds its own CPUs does so alone too, so scaling cannot show that cost.
        evidence.loss if evidence.lossy else None,
        runnable_threads=runnable,
        cpus=len(cpus),
        waiting_share=waited,
    )


def memory_bound(evidence: Evidence) -> Finding | None:
    """Report workers that are slowed by neighbours' memory traffic, more than by their compute."""
    computing, streaming = evidence.kept("beside compute"), evidence.kept("beside memory traffic")
    if computing is None or streaming is None:
        return None
    if not evidence.lossy and not _whole_windows_show_loss(evidence):
        return None
    # A CPU that waits for memory is busy, not asleep.
    if streaming > computing - _NEIGHBOURS_DIFFER or evidence.loss_is_sleep:
        return None
    return finding(
        "memory_bound",
        f"The workers share memory bandwidth or a cache: one kept {computing:.0%} of its rate "
        f"beside neighbours that only compute, and {streaming:.0%} beside ones that stream memory.",
        "Move less data: a narrower --dtype, a larger --batch, or fewer workers with more threads.",
        min(evidence.loss, 1 - streaming / computing),
        beside_compute=computing,
        beside_memory_traffic=streaming,
    )


def _whole_windows_show_loss(evidence: Evidence) -> bool:
    """Return whether the neighbour experiments confirm a loss that efficiency leaves in doubt.

    Efficiency rests on solo turns, which are brief and so are noisy. The worker that ran beside
    neighbours was timed for four times as long.
    """
    computing, streaming = (
        evidence.experiments[f"beside {work}"].throughput for work in ("compute", "memory traffic")
    )
    together = evidence.case.workers[0].throughput
    if not (computing and streaming and together and evidence.efficiency):
        return False
    kept = min(evidence.efficiency, together.mean / computing.mean)
    return kept < _KEPT_AT_MOST and streaming.mean < _STREAMING_AT_MOST * computing.mean


def thermal(evidence: Evidence) -> Finding | None:
    """Report hardware that says it was slowed by heat or over-current."""
    for case in (evidence.case, evidence.experiments.get("sustained")):
        if case and (signs := heat_signs(case)):
            readings = _readings(case)
            heat = max(
                (value for name, value in readings if name.endswith(".celsius")), default=None
            )
            sources = text.listed(sorted({name.partition(".")[0] for name in signs}))
            return finding(
                "thermal",
                f"Heat or over-current slowed {sources}{f', at {heat:.0f} C' if heat else ''}.",
                "Cool it better, or plan on the rate that it sustains: --slice off --duration 5m.",
                1 - trend(case) if trend(case) < 1 else None,
                celsius=heat,
                **signs,
            )
    return None


def heat_signs(case: Case) -> dict[str, float]:
    """Return the readings by which the hardware says that heat or over-current slowed it."""
    return {
        name: value
        for name, value in _readings(case)
        # The hardware says so itself, which needs no threshold beyond "not just once".
        if name.endswith((".slowed_by_heat", ".heat_events")) and value > 0.2
    }


def _readings(case: Case) -> list[tuple[str, float]]:
    return [item for trial in case.trials for item in trial.sensors.get("together", {}).items()]


def trends(case: Case) -> list[float]:
    """Return each trial's rate in the last third of its time together, over that in the first."""
    ratios = []
    for trial in case.trials:
        totals = _total_rates(trial)
        third = len(totals) // 3
        if first := fsum(totals[:third]):
            ratios.append(fsum(totals[-third:]) / first)
    return ratios


def recovers(case: Case) -> bool:
    """Return whether every trial came back to its first rate, as with a quota for each period."""
    for trial in case.trials:
        totals = _total_rates(trial)
        half = len(totals) // 2
        if not half:
            return False
        peak = max(range(half), key=totals.__getitem__)
        level = _RECOVERED * totals[peak]
        dip = next((index for index in range(peak, len(totals)) if totals[index] < level), 0)
        if max(totals[max(half, dip) :]) < level:
            return False
    return True


def _total_rates(trial: Trial) -> list[float]:
    timelines = (worker.timeline for worker in trial.workers)
    return [fsum(rates) for rates in zip(*timelines, strict=True)]


def trend(case: Case) -> float:
    """Return the mean of the `trends`, or 1 if there are none."""
    return fmean(trends(case) or [1.0])


RULES = (cpu_throttled, foreign_load, oversubscribed, memory_bound, thermal)
