"""The result file. What was not measured is null.

Codes are plain text and unknown fields are kept, so that a file from a later release opens whole.
Times that end in `_at` are seconds since measuring began.
"""

from __future__ import annotations

import html
from typing import Any

from percore import text
from percore.results.figures import Estimate, Histogram, Latency, Record
from percore.results.sizes import CallsWarmup, Sized
from percore.results.tokens import TokenCounts, Tokens

# 1: the first format. Adding a field or a code needs no new version; changing a meaning does.
SCHEMA_VERSION = 1
# Files of these kinds set runtimes or versions against each other, on a part of the machine.
_KINDS_OF_RATIOS = ("ops", "compare")


class Window(Record):
    """One timed window of a trial, with all the workers together or one alone."""

    opened_at: float
    seconds: float
    throughput: float
    solo: int | None = None  # It is the index of the one worker that ran.
    part: int | None = None  # Only this part ran, and `throughput` is in its items.
    powered: dict[str, bool] = {}  # Whether each core worked in its turn, if a sensor can tell.

    @property
    def together(self) -> bool:
        """Whether everything ran."""
        return self.solo is None and self.part is None


class Warmup(Record):
    """How a worker's warm-up went."""

    first_call_s: float
    call_s: float
    calls: int
    seconds: float
    steady: bool | None = None


class Usage(Record):
    """A worker during its turns, for each second. Its subprocesses are included."""

    cpu: float  # This many CPUs were in use.
    waiting: float | None = None  # This many threads stood in a run queue.
    voluntary_switches: float | None = None
    involuntary_switches: float | None = None


class ClientUse(Record):
    """What it took for percore's HTTP client to send a server its load."""

    processes: int
    cpu: float  # This many CPUs were in use.
    shared_cpus: int = 0  # No CPU was spare, so it ran on this many of the server's.
    server_waiting: float | None = None  # This many of the server's threads waited for a CPU.
    saturated: bool = False  # It could send no faster, so the server's peak may be higher.
    lateness_ms: float | None = None  # It sent 99% of its requests within this of their time.


class TrialWorker(Record):
    """One worker's figures in one trial."""

    index: int
    core: str
    pid: int
    cpus: list[int]
    calls: float  # It can be fractional. With sizes, it is in calls of average cost.
    throughput: float
    solo_throughput: float | None = None
    # It was held back for this share of the time, as its part was ahead of another. Its
    # `throughput` is over the rest of the time, and its `timeline` and `usage` are over all of it.
    held_share: float = 0
    timeline: list[float] = []  # It has the items per second in each of the trial's `spans`.
    # `--keep-samples` keeps the first timings together, each as its start and its ms for a call.
    kept: list[tuple[float, float]] = []
    kept_shapes: list[int] = []  # With sizes, each of those has a shape of `call_shapes`.
    calls_per_sample: int = 1
    calls_warmups: list[CallsWarmup] = []  # Each of its models that has such calls has one.
    compiles_ms: list[float] = []  # Each was the first call of its shape, inside a window.
    import_s: float | None = None
    load_s: float | None = None
    loaded_at: float | None = None
    ready_at: float | None = None
    warmup: Warmup | None = None
    os_threads: int | None = None
    peak_bytes: int | None = None
    resting_cpu: float | None = None  # This many CPUs were in use while it was not its turn.
    call_parts_ms: dict[str, float] = {}
    usage: dict[str, Usage] = {}  # The keys are `together`, `solo`, and a part `alone`.
    # In `diagnose`: the share of its time at each line of Python, `together` and `solo`.
    lines: dict[str, dict[str, float]] = {}
    # It is keyed by phase and kind, and is for this process alone.
    memory: dict[str, dict[str, dict[str, int]]] = {}
    tokens: TokenCounts | None = None  # With `--api`, it is of the windows together.


class TrialPart(Record):
    """One part's items per second in one trial, and the bytes that loading it added to a worker."""

    throughput: float
    alone_throughput: float | None = None
    loaded_bytes: int | None = None


class Trial(Record):
    """One measurement of a case, in one round."""

    round: int  # Rounds count from 0.
    throughput: float
    workers: list[TrialWorker]
    parts: list[TrialPart] = []
    seconds: float | None = None  # It is the counted time together.
    requests: int | None = None  # A server was sent this many requests while all its copies ran.
    failures: dict[str, int] = {}  # These requests failed, by status or by cause.
    client: ClientUse | None = None
    lost_to_others: float | None = None  # Other processes took this share of a deployed server.
    pretest_s: float = 0  # This is its share of the time of the pretests before its round.
    p50_ms: float | None = None
    tail_ms: dict[int, float] = {}  # It has each percentile that five calls or more lie beyond.
    histogram: Histogram | None = None  # It has all the workers' calls, if they are of one model.
    # In a search under a latency target: the highest rate that a simulation of its calls allows.
    capacity: float | None = None
    started_at: float | None = None
    windows: list[Window] = []
    spans: list[tuple[float, float]] = []  # Each is the start and length of a time-line point.
    sensors: dict[str, dict[str, float]] = {}  # These are means, for `together` and `solo`.
    # Each is a time and the sensors' levels then. They are taken only while running together.
    samples: list[tuple[float, dict[str, float]]] = []

    @property
    def ready_s(self) -> float:
        """The seconds until all of its workers had loaded and warmed up."""
        return max(worker.ready_at or 0 for worker in self.workers) - (self.started_at or 0)


class CaseWorker(Record):
    """One worker's place, and its figures over all the trials."""

    index: int
    core: str  # It is the first of its cores.
    kind: str
    cpus: list[int]
    devices: list[str] = []  # On an accelerator, all its cores. Older files have only `core`.
    part: int = 0  # This says which of the case's models it runs, unless it `shares_workers`.
    throughput: Estimate | None = None
    solo_throughput: Estimate | None = None
    latency_ms: Latency | None = None
    histogram: Histogram = Histogram()
    solo_histogram: Histogram = Histogram()
    band_histograms: list[Histogram] = []  # With sizes: `histogram`, split by `call_shapes.bands`.
    tokens: Tokens | None = None


class RestGain(Record):
    """The rates of a workload that saves up while it rests, in calls per second of all workers."""

    rested: float
    sustained: float
    drain_s: float  # Using up what it has saved may take this long.


class Artifact(Record):
    """What was built for a case to run, and what building it took."""

    cached: bool | None = None  # It was in the cache already.
    bytes: int | None = None
    compile_s: float | None = None  # It is from when it was built, which may be an earlier run.
    compile_times_s: list[float] = []  # It has each cold compile of this run.
    export_s: float | None = None
    logs: list[str] = []  # These are the compiler's.
    # A dry run counts the compiles that this case would start. A shared one is another case's.
    planned_compiles: int | None = None


class Check(Record):
    """How a case's outputs compared with the reference's."""

    status: str = "skipped"  # It is passed, failed, inconclusive or skipped.
    reason: str | None = None
    reference: str | None = None  # It is from `--reference`. Otherwise it is the model itself.
    reference_dtype: str | None = None
    # It is of the worst output, as are `relative_error` and `cosine`.
    max_error: float | None = None
    relative_error: float | None = None
    cosine: float | None = None
    precision: str | None = None  # The coarsest precision in use, which sets the tolerance.
    tolerance: float | None = None
    left_out: list[str] = []  # These outputs were not judged.


class Agreement(Record):
    """The share of a case's answers to the user's inputs that are the same as the original's."""

    # It is top_label, nearest_neighbours or best_document; or outputs, for 1 less their error.
    measure: str
    value: float
    low: float  # These two are the ends of its 95% interval.
    high: float
    samples: int  # So many rows were judged, or for a reranker, queries.
    cosine: float | None = None  # This is the mean between its embeddings and the original's.


class Complexity(Record):
    """A model's parameters, and the arithmetic of one call."""

    params: int | None  # It is unknown where weights are frozen into code, or packed.
    macs: int
    flops: int
    integer_ops: int | None = None  # These are of quantised products, and not among the `flops`.
    uncovered_ops: list[str] = []
    flops_per_s: float | None = None

    @property
    def operations(self) -> int:
        """The count of floating-point and integer operations together.

        An older file has only its MACs to tell by.
        """
        if self.integer_ops is None:
            return max(self.flops, 2 * self.macs)
        return self.flops + self.integer_ops


class MemoryUse(Record):
    """Bytes, over all of a case's workers."""

    begin: int
    mean: int
    peak: int
    peak_minus_begin: int
    end: int


class Finding(Record):
    """A diagnosed cause of lost throughput, with its evidence and the next step."""

    code: str  # docs/troubleshooting.md lists the codes.
    message: str
    evidence: dict[str, Any] = {}
    loss: float | None = None  # It accounts for this share of throughput, if that can be told.
    next_step: str | None = None


class ToDecide(Record):
    """The whole run that would settle an undecided case, if the gap and the noise hold."""

    rounds: int
    seconds: float


class Capacity(Record):
    """The highest rate of arrivals, in items per second, that meets a latency target."""

    target: str
    # It is `at_least` if confirmed, and otherwise 0.94 of `predicted`. It is null if no rate meets
    # the target.
    rate: float | None = None
    confirmed: bool = False  # Real load passed. Otherwise the rate is predicted.
    searched: bool = True  # Otherwise only given rates were tried, and a higher one may pass.
    at_least: float | None = None  # Real load has shown that this rate passes.
    predicted: float | None = None  # It is the estimate of the limit.
    predicted_low: float | None = None  # It is the low end of the limit's 95% interval.
    predicted_high: float | None = None  # It is the high end.
    at_most: float | None = None  # Real load has shown that this rate fails.
    percentile: int | None = None
    limit_ms: float | None = None
    floor_ms: float | None = None  # It is that percentile of the service time alone.
    # This much real load should prove a rate that is just under the predicted one.
    confirm_s: float | None = None
    # A language model's target has these in place of `percentile`, `limit_ms` and `floor_ms`.
    attainment: float | None = None
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    lone_ttft_ms: float | None = None  # These two are of a request of mean lengths, on its own.
    lone_tpot_ms: float | None = None
    # Most misses near the limit were by `ttft`, `tpot` or `failures`; or none came near the `peak`.
    binds: str | None = None

    @property
    def limit_rate(self) -> float:
        """The predicted limit, or else the rate, or 0 if no rate meets the target."""
        return self.predicted or self.rate or 0


class HostChange(Record):
    """Real load in which calls took another time than usual, or that failed for no clear reason."""

    # It was `set aside`, or `counted`; or it was `lasting`, and the capacities are the slowed
    # host's; or all calls `under load` differed from the closed loop's.
    kind: str
    seconds: float
    call_ms: float
    usual_call_ms: float
    recovered: bool = False  # Earlier releases set load aside without seeing the host recover.


class Point(Record):
    """Latency at one rate of arrivals: under real load if `measured`, and otherwise simulated."""

    rate: float
    measured: bool
    requests: int
    seconds: float | None = None
    overloaded: bool = False  # The queue kept growing, so it has no latency.
    # This is the time needed, if it ran too briefly for the queue to settle or to replay a file.
    settle_s: float | None = None
    latency_ms: Latency | None = None
    # Real load gives each percentile a 95% interval. Too few requests leave its upper end null.
    latency_intervals_ms: dict[int, tuple[float, float | None]] = {}
    queue_ms: Latency | None = None
    service_ms: Latency | None = None
    band_latency_ms: list[Latency | None] = []  # It is by the band of each request's own size.
    late: dict[str, int] = {}  # It counts the late requests for each target.
    # For each target, it is passed, failed, undecided, `set aside`, or outdated by a lasting
    # slowdown.
    outcomes: dict[str, str] = {}
    # It is the sequential test's log likelihood ratio for a pass, which adds up over results.
    evidence: dict[str, float] = {}
    failures: dict[str, int] = {}  # A server failed these requests, by status or by cause.
    client: ClientUse | None = None
    tokens: Tokens | None = None
    # For each target of a language model, so many successes were over its `ttft` and its `tpot`.
    missed: dict[str, dict[str, int]] = {}


class OutputSample(Record):
    """Some values of each output of one call. Those that are not finite are null."""

    inputs: str  # It is a digest of the call's inputs.
    shapes: dict[str, list[int]]
    values: dict[str, list[float | None]]


class ModelRecord(Sized):
    """How one model is run, and its figures. A case of one model is that model's record."""

    model: str
    model_digest: str | None = None  # It is of the model's content.
    backend: str
    layout: str  # WxT is W workers, each with T threads or devices.
    cores: list[str] = []
    batch: int
    streams: int = 1
    dtype: str | None = None
    shapes: dict[str, list[int]] = {}  # With a mix of sizes, these are of the largest call.
    chosen_dimensions: dict[str, int] = {}  # These were dynamic, and percore gave them a size.
    batch_axis: tuple[str, int] | None = None  # Items were counted along this input and axis.
    options: dict[str, str] = {}
    # The runtime reported this once loaded: `threads`, `precision`, `providers`, `layers`,
    # `compiler_flags`, `cpu_operators`, `warnings` and so on.
    effective: dict[str, Any] = {}
    check: Check = Check()
    # It is the total of all workers, in the case's `unit`. For a part, it is items per second
    # without the time that the part was held back.
    throughput: Estimate | None = None
    latency_ms: Latency | None = None
    # It is by host or device, and then by phase: compile, load or steady.
    memory: dict[str, dict[str, MemoryUse]] = {}


class Part(ModelRecord):
    """One model of a case that has several. Its rates are in items per second."""

    name: str  # It is short, and differs from those of the case's other parts.
    per_request: int = 1
    alone_throughput: Estimate | None = None  # The same workers ran, with the other parts at rest.
    kept: Estimate | None = None  # This is `throughput` over that, paired within trials.
    spare: float | None = None  # It could serve this share more requests than the case does.
    loaded_bytes: int | None = None  # Loading it added this much to its workers, in all.


class Case(ModelRecord):
    """One set-up that is measured: its settings, its trials and the figures that follow."""

    # It is a digest of the settings, and the same on any machine. It covers the model's file name,
    # and not its folder or content.
    id: str
    role: str = "measurement"  # It is measurement, or experiment for a variation of another case.
    label: str = ""  # It is the case's short name in reports.
    experiment: str | None = None  # It says what an experiment tries.
    of: str | None = None  # It is the id of the case that an experiment varies.
    module: str | None = None  # It is the class of a torch model.
    random_weights: bool = False
    lnc: int | None = None
    unit: str = "items/s"  # It is the unit of `throughput`: items/s, rows/s or requests/s.
    whole_instance: bool = False  # Every core was used.
    # It is sliced if cases took turns, or sustained for one unbroken window.
    timing: str = "sliced"
    rest_gain: RestGain | None = None  # If it has one, its timing is sustained.
    least_warmup_s: float | None = None  # Its pretest showed that it needs this much warm-up.
    # It is ok, failed, or skipped: not yet measured, or in `ops` declined by the runtime.
    status: str = "skipped"
    error: str | None = None
    subtotals: dict[str, Estimate] | None = None  # They are by kind of core, if there are several.
    solo_throughput: Estimate | None = None  # It is the rate of one worker while the others rest.
    # It is the rate together over the sum of the solo rates. 1 is perfect scaling.
    efficiency: Estimate | None = None
    efficiency_estimated: bool = False  # Only a sample of the workers went solo.
    items_per_joule: float | None = None
    # Power was read from the board, the devices or the cpu packages.
    power_source: str | None = None
    relative: Estimate | None = None  # It is throughput over the leader's, paired within rounds.
    # In `ops`, it is throughput over the first runtime's. In `tune`, it is the rate over the
    # default set-up's. In `deploy`, it is the rate over that without the server.
    speedup: Estimate | None = None
    # It is best, slower, tied, undecided or screened, as docs/concepts.md explains.
    standing: str | None = None
    to_decide: ToDecide | None = None
    eliminated: bool = False  # It was so clearly slower that it got no more trials.
    solo_latency_ms: Latency | None = None
    call_parts_ms: dict[str, float] = {}  # The device's events give: device, copies, enqueue.
    # By what the operating system shows, it is confirmed, contradicted or unverified.
    placement: str | None = None
    artifact: Artifact = Artifact()
    start_s: dict[str, float] = {}  # It has a worker's mean time for: import, load, first_call.
    complexity: Complexity | None = None
    agreement: Agreement | None = None  # `--min-agreement` gives one to each lower precision.
    max_wait_s: float | None = None  # A search chose it. Otherwise it is among the settings.
    capacity: list[Capacity] = []  # It has an entry for each latency target.
    curve: list[Point] = []  # It has the latency at each rate that was sent or simulated.
    findings: list[Finding] = []
    caveats: list[str] = []  # These are known before measuring.
    warnings: list[str] = []  # These were seen in the trials.
    parts: list[Part] = []  # With `--together`, it has each model. Otherwise it is empty.
    queue: str | None = None  # In `load` it may be `per-worker`. Otherwise all share one.
    host_change: HostChange | None = None
    # The figures were measured over HTTP: on copies of a `command`, at a `url`, or on the server
    # that `deploy` wrote.
    server: str | None = None
    failed_share: float | None = None  # It is of the requests that were sent for the peak.
    in_flight: int | None = None  # At the peak, each copy of a server had so many requests open.
    requests_digest: str | None = None  # It is of the bodies that a server was sent, in any order.
    api: str | None = None  # It is the one of OpenAI's protocols for which percore wrote them.
    # It has the mean `prompt_tokens` and `output_tokens` that were asked for, of the whole traffic.
    lengths: dict[str, float] = {}
    tokens: Tokens | None = None  # These are at the peak.
    side: str | None = None  # In `compare`, it is old or new.
    versions: dict[str, str] = {}  # In `compare`, these are the packages of its side's interpreter.
    output_sample: OutputSample | None = None
    shares_workers: bool = False  # Every worker serves every part in turn, and counts requests.
    workers: list[CaseWorker] = []
    # A failed case keeps the trials before its failure, but has no estimates.
    trials: list[Trial] = []

    @property
    def is_reported(self) -> bool:
        """Whether decisions may rest on its figures: it is no experiment, and was not screened."""
        return self.role == "measurement" and self.standing != "screened"

    @property
    def has_parts(self) -> bool:
        """Whether it runs several models, whose items cannot be added up or averaged."""
        return bool(self.parts)

    @property
    def divides_workers(self) -> bool:
        """Whether its workers serve different models, so that their rates cannot be compared."""
        return self.has_parts and not self.shares_workers

    @property
    def models(self) -> list[ModelRecord]:
        """The record of each model that it runs: its parts, or else the case itself."""
        return [*self.parts] or [self]

    @property
    def batches(self) -> str:
        """The batch of each of its models, as they are typed."""
        return "+".join(str(record.batch) for record in self.models)

    def __repr__(self) -> str:
        return f"<Case {text.case_name(self.model, self.label)}: {_rate_of(self) or self.status}>"

    __str__ = __repr__

    def workers_of(self, part: int) -> list[CaseWorker]:
        """Return the workers that serve a part."""
        return [worker for worker in self.workers if self.shares_workers or worker.part == part]

    def model_of(self, worker: int) -> ModelRecord:
        """Return the model that a worker runs, or the first if it runs them all."""
        return self.models[self.workers[worker].part]

    def part_name(self, worker: int) -> str:
        """Return the name of the part that a worker is given to, or nothing if it serves all."""
        return self.parts[self.workers[worker].part].name if self.divides_workers else ""

    def counted_per_call(self, worker: int) -> float:
        """Return what a worker's average call adds to its throughput: items, or else requests."""
        if self.shares_workers:
            return 1 / sum(part.per_request / part.batch for part in self.parts)
        return self.model_of(worker).batch

    @property
    def accelerated(self) -> bool:
        """Whether any of its cores is not a CPU."""
        return any(not core.startswith("cpu") for core in self.cores)


class Host(Record):
    """The machine that was measured, and the versions of its software."""

    # It is from `--instance-type`, or from the machine's own files.
    instance_type: str | None = None
    cpu: str | None = None
    architecture: str | None = None
    online_cpus: int | None = None
    usable_cpus: list[int] = []
    physical_cores: int | None = None
    numa_nodes: int | None = None
    l3_domains: int | None = None
    cpu_quota: float | None = None
    memory_bytes: int | None = None
    devices: list[str] = []  # These models of accelerator were used.
    power_mode: str | None = None  # It is set on a board that has such modes.
    kernel: str | None = None
    versions: dict[str, str] = {}
    # It is salted anew for each file. It lets `--resume` know the machine, and identifies none.
    fingerprint: str | None = None
    # Files share it if one machine measured them since it last started. It is a random number.
    boot: str | None = None


class WatchedProcess(Record):
    """One process of a watched program."""

    pid: int
    name: str
    first_at: float = 0
    seconds: float
    cpu: float
    cpus: list[int]


class Watch(Record):
    """Somebody else's program, under `diagnose --watch`."""

    command: list[str]
    exit_status: int
    seconds: float
    sensors: dict[str, float] = {}
    peaks: dict[str, float] = {}
    processes: list[WatchedProcess] = []
    findings: list[Finding] = []


class Screen(Record):
    """What one brief trial showed of one set-up, or why it could not have one."""

    candidate: int  # It is the set-up's index in the space.
    round: int
    throughput: float | None = None
    capacity: float | None = None  # Under a latency target, this is the trial's own.
    fault: str | None = None  # It is one of the codes of `Fault`.
    start_s: float = 0  # The workers took this long to start, apart from their calls.
    warmup_s: float = 0  # A full trial would spend this much longer on warming up its shapes.
    # With no padding, and every item at the cost of its most efficient size, it would give this.
    ceiling: float | None = None
    # The seconds to `prepare`, `export` and `compile`, for those that no earlier trial had needed.
    step_s: dict[str, float] = {}
    worker_bytes: int = 0  # This is the host memory of its largest worker.


class Setup(Record):
    """A case's place in the space of a search, and the settings of `run` that give that case."""

    candidate: int
    settings: dict[str, Any]


class Search(Record):
    """How `tune` went. Cases are named by their ids."""

    space: int  # It could choose among this many set-ups.
    artifacts: int = 0  # Trying every one of them would take this many compiles.
    planned_compiles: int = 0  # The compile budget was expected to allow at most this many.
    left_out: dict[str, str] = {}  # These are not in the space, each for its reason.
    lower_precisions: list[str] = []  # `--min-agreement` would have tried these types.
    setups: dict[str, Setup] = {}
    screens: list[Screen] = []
    ruled_out: dict[str, int] = {}  # This counts the set-ups that each fault ruled out untried.
    compiles: int = 0
    compile_s: float = 0  # It includes making inputs and reference outputs.
    # When screening ended, the leader had the largest batch so far, and was gaining from it.
    still_rising: bool = False
    untried: list[str] = []  # This has a label for each model, backend or device with no trial.
    # Of those, these had to be tried before any set-up could be called the best.
    obvious_untried: list[str] = []
    limited_by: str | None = None  # More of `budget` or `compile_budget` would have tried more.
    default: str  # This is the runtime's own default.
    finalists: list[str] = []  # It is empty until screening has ended.
    final_duration_s: float | None = None
    pick: str | None = None  # It is the best case.
    pick_not_deployable: str | None = None  # It says why `deploy` would refuse the pick.


class Node(Record):
    """The file's place in a run through Ray."""

    id: str  # It is Ray's own, which is random, and new at each start of a node.
    label: str | None = None  # It is the instance type, if Ray knew that.
    experiment: str  # It is a digest of the command and its files.
    error: str | None = None


class Deployed(Record):
    """What `deploy --verify` was given. The paths are as they were typed."""

    result: str | None = None  # It is null if the result came from Python.
    case: str
    target: str
    folder: str
    request: str | None = None  # These bodies were sent in place of the measured inputs.


class Result(Record):
    """Everything that one command measured on one machine.

    What was not measured is null. Times that end in `_at` are seconds since measuring began.
    Readers should accept fields and codes that they do not know.
    """

    schema_version: int = SCHEMA_VERSION
    kind: str = "run"  # It is run, tune, diagnose, load, compare, deploy or ops.
    status: str = "partial"  # It is complete, or partial if the run was interrupted.
    created: str | None = None
    settings: dict[str, Any] = {}  # It has what was asked for, with the paths as they were typed.
    folder: str = "."  # The settings' paths are relative to this, as seen from this file.
    arrivals_digest: str | None = None  # It is of the content of the file in `--arrivals`.
    host: Host = Host()
    rounds: int = 0
    measuring_s: float = 0
    # It is trials, margin, budget or failure; or decision, if every case but the fastest was
    # eliminated.
    stopped_by: str | None = None
    margin_reached: float | None = None  # It is the precision that the rounds reached.
    cases: list[Case] = []
    search: Search | None = None
    watch: Watch | None = None  # From `diagnose --watch`, it stands in place of the cases.
    node: Node | None = None
    deployed: Deployed | None = None

    @property
    def usable_for_planning(self) -> bool:
        """Whether its figures say what an instance can serve."""
        return self.kind not in _KINDS_OF_RATIOS

    @property
    def pick(self) -> Case | None:
        """The best case of a search, once its finalists have been measured."""
        chosen = self.search.pick if self.search else None
        return next((case for case in self.cases if case.id == chosen), None)

    def __repr__(self) -> str:
        heading = f"<Result of {self.kind}, {self.status}: {text.counted(len(self.cases), 'case')}>"
        return "\n  ".join([heading, *(repr(case) for case in self.cases if case.is_reported)])

    __str__ = __repr__

    def _repr_html_(self) -> str:
        """Return the table that a notebook shows."""
        rows = [["model", "case", "standing", "throughput", "p50 ms"]]
        for case in (case for case in self.cases if case.is_reported):
            p50 = text.number(case.latency_ms.p50 if case.latency_ms else None, 3)
            rows.append([case.model, case.label, case.standing or case.status, _rate_of(case), p50])
        lines = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows)
        return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"

    def experiments_on(self, case: Case) -> list[Case]:
        """Return the cases that were measured as variations of this one."""
        return [other for other in self.cases if other.of == case.id]

    def by_model(self) -> dict[str, list[Case]]:
        """Return the cases that are ranked against each other, by their model's or models' name."""
        groups: dict[str, list[Case]] = {}
        for case in self.cases:
            if case.role == "measurement":
                groups.setdefault(case.model, []).append(case)
        if self.settings.get("same_model") and len(groups) > 1:
            return {" and ".join(groups): [case for cases in groups.values() for case in cases]}
        return groups


def _rate_of(case: Case) -> str:
    return f"{text.number(case.throughput.mean)} {case.unit}" if case.throughput else ""
