"""The requests that the coordinator sends to a child, and the replies that come back.

A child says `hello`, reads a job's request, and answers with the event `done` and the fields of
that job's reply, or with `error`. During the `measure` job the conversation is longer:

    MeasureRequest  ->  LoadedReply, then ReadyReply
    TurnRequest     ->  DrainedReply    (any number of turns, each followed by a CountRequest)
    CountRequest    ->  CountedReply
    ServeRequest    ->  ServedReply     (any number of times)
    FinishRequest   ->  MeasureReply, as `done`

The types are for mypy alone: nothing checks a message as it arrives. The workers' modules import
them under `TYPE_CHECKING`, so that they add nothing to a worker's start. Python 3.8 has no
`NotRequired`, so a message with both required and optional keys takes two classes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Dict, Literal, Optional, Tuple, TypedDict, Union

if TYPE_CHECKING:
    from percore_workers.inputs.padding import Padding

# A dataclass as `dataclasses.asdict` gives it. Its constructor checks the keys at the other end.
Fields = Dict[str, Any]
# An input's name and the index of one of its axes. JSON turns the pair into a list.
Axis = Tuple[str, int]
# An axis, with its least size and any greatest.
Bound = Tuple[Axis, int, Optional[int]]
# The `begin`, `mean`, `peak` and `end` in bytes, for each kind of memory: `own`, `files`, `device`.
MemorySummary = Dict[str, Dict[str, int]]


# What every job's request may hold.


class JobOptions(TypedDict, total=False):
    """The keys that any job's request may have. A child's first request must have `cpus`."""

    cpus: list[int]  # The child pins itself to these. Only its first request counts.
    plugin: str | None  # Where a plug-in backend's package is. Only the first request counts.
    stay: bool  # Whether to wait for another job after this one.


# The jobs that come before any timing.


class ProbeRequest(JobOptions):
    """Asks what this interpreter has for a backend."""

    job: Literal["probe"]
    backend: str  # It is written as MODULE:CLASS.
    family: str | None  # A device family whose cores the runtime should count.


class ProbeReply(TypedDict, total=False):
    """What an interpreter has for a backend. With `missing`, only `versions` is sure."""

    versions: dict[str, str]  # Of its packages, and of `python`.
    choices: dict[str, list[str]]  # The values that this installation supports, by option.
    lacking_dtypes: list[str]
    cores: int | None
    missing: str  # Why the backend does not import, or cannot use that family.


class PreloadRequest(JobOptions):
    """Asks a child that will become a worker to import a backend, and a model's library."""

    job: Literal["preload"]
    backend: str
    model: str


class LocateRequest(JobOptions):
    """Asks for the ONNX file that a model's name stands for."""

    job: Literal["locate"]
    model: str


class LocateReply(TypedDict, total=False):
    """The file that was fetched. The reply is empty if the name stands for no ONNX file."""

    title: str
    path: str
    others: list[str]  # The other ONNX files that could have been named.
    weights: list[str]  # The external weights that were downloaded, relative to the file.


class ListFilesRequest(JobOptions):
    """Asks for the names of a repository's files."""

    job: Literal["list_files"]
    repository: str


class ListFilesReply(TypedDict):
    """The names, with their folders."""

    files: list[str]


class _ModelRequest(JobOptions):
    model: str
    request: Fields  # This is a `inputs.request.Request`: what the user asked of the inputs.


class VetRequest(_ModelRequest):
    """Asks whether a model can take the user's shapes, without running it."""

    job: Literal["vet"]


class VetReply(TypedDict):
    """Says that nothing is wrong. A fault comes as an `ErrorReply`."""


class IdentifyRequest(_ModelRequest):
    """Asks for a hash of the model's files and weights."""

    job: Literal["identify"]


class IdentifyReply(TypedDict):
    """The digest of a model's content, and the `sources.base.stamp` of each file that holds it."""

    digest: str
    stamps: dict[str, list[int]]


class PrepareRequest(_ModelRequest):
    """Asks for a model's inputs, references and counts at one batch size, as `ModelFacts`."""

    job: Literal["prepare"]
    folder: str  # Where to write the files.


class RowsRequest(_ModelRequest):
    """Asks for the rows of `--inputs`, with the size of each."""

    job: Literal["rows"]
    texts: str | None  # If the inputs are texts, this JSON file lists them.
    tokenizer: str | None
    folder: str


class RowsReply(TypedDict):
    """Describes the rows. They were saved in the folder, unless the file can be used `as_is`."""

    as_is: bool
    count: int
    kept: int  # The others did not fit in memory.
    unbatched: list[str]  # These inputs have no batch axis, and differ between the rows.
    batch: int | None  # This is the batch to run if none is asked for. None means all the rows.
    dimensions: list[str]  # These are the ones along which the rows differ.
    sizes: list[list[int]]  # Each distinct size is here once, and `counts` has its number of rows.
    counts: list[int]
    caveats: list[str]
    # The rows keep padding that real requests may lack. This value of --shape would confirm it.
    padded_to: str | None


class FeedsRequest(_ModelRequest):
    """Asks for the inputs of all the calls that a worker will cycle through."""

    job: Literal["feeds"]
    dimensions: list[str]
    shapes: list[list[int]]  # These are the padded sizes that a call can have, smallest first.
    sizes: list[list[int]]  # These are the sizes of items, and `shares` has the share of each.
    shares: list[float]
    mixes_sizes: bool  # A batch may hold items whose own shapes differ.
    folder: str


class FeedsReply(TypedDict):
    """Says how many of the real rows the calls hold."""

    rows: int


class _SavedReference(TypedDict):
    outputs: list[str]  # The name of every output, even of those that were not saved.
    rows: list[int]  # The rows of the batch that were saved.
    axes: dict[str, int]  # The axis that those rows lie along, by output.
    batch: int


class ReferenceReply(_SavedReference, total=False):
    """Describes the reference outputs that were saved."""

    sensitivity: dict[str, float]  # How far rounding alone moves each output that it moves.
    precise: list[str]  # The outputs that rounding was seen to change only in their last digits.


class ReferenceRequest(_ModelRequest):
    """Asks for a model's outputs on the inputs that another model was prepared with."""

    job: Literal["reference"]
    inputs: str
    batch: int
    batch_axes: list[Axis]
    folder: str


class ItemsRequest(_ModelRequest):
    """Describes a prepared model, whose items are to be run one at a time on the CPU."""

    inputs: str
    batch: int
    batch_axes: list[Axis]
    smallest: dict[str, int]  # It has the least size of each dimension that items differ in.
    precision: str
    skip: list[str]


class IsolationRequest(ItemsRequest):
    """Asks whether an item's outputs change when it is padded, or batched with others."""

    job: Literal["isolation"]


class BatchingReport(TypedDict):
    """Each output's batch axis, if that is known; or why a batch cannot be divided by item."""

    axes: dict[str, int]
    fault: str | None


class PaddingReport(TypedDict):
    """A way of padding that changes no answer, or why there is none."""

    way: Padding | None
    fault: str | None
    changes_outputs: bool  # Otherwise a fault is that it could not be tested.


class IsolationReply(TypedDict):
    """What batching and padding do to an item's outputs."""

    batching: BatchingReport
    padding: PaddingReport


class ServingRequest(ItemsRequest):
    """Asks which requests a model can serve, and for test requests to verify its server."""

    job: Literal["serving"]
    prepared: list[str]  # Each of these feeds gets an `example-N.npz` with none of the user's data.
    exported: str | None  # This is the model as ONNX, if it was exported.
    folder: str


class LengthReport(TypedDict):
    """A dimension that may differ between requests."""

    name: str
    axes: list[Axis]
    longest: int
    is_limit: bool  # Otherwise nothing longer was tried.


class Probe(TypedDict):
    """A request of one item. Its folder has the inputs, and the answer unless the model fails."""

    folder: str
    answer: ReferenceReply | None


class ServingReply(TypedDict):
    """What a server must know. It is nearly empty for a model that cannot be run on the CPU."""

    isolation: IsolationReply
    lengths: list[LengthReport]
    tables: dict[str, int]  # Each of these inputs indexes a table of so many rows.
    outputs: list[str]
    warms_up: bool  # The model runs on the made-up examples.
    probes: list[Probe]


class _RowsAnswered(JobOptions):
    rows: str  # The folder that the job `rows` filled.
    repository: str | None  # Its files say how the model's embeddings are pooled.
    folder: str  # This holds the original model's answers.


class AnswersRequest(_RowsAnswered):
    """Asks for a model's answers to the user's rows, for other precisions to be judged by."""

    job: Literal["answers"]
    model: str
    inputs: str  # These were prepared for the model, at this batch.
    batch: int
    skip: list[str]


class AnswersReply(TypedDict):
    """Describes the answers that were saved."""

    measure: str  # It is one of the codes in `checking.agreement`.
    output: str | None  # The answers are this output's. With None, they are all the outputs.
    rows: list[int]


class AgreementReply(TypedDict):
    """The fields of the result file's `Agreement`."""

    measure: str
    value: float
    low: float
    high: float
    samples: int
    cosine: float | None


class ExportRequest(JobOptions):
    """Asks for a model as ONNX, in the folder `task.artifact`."""

    job: Literal["export"]
    task: Fields  # This is a `runtimes.base.Task`.
    general: str | None  # This export has more dynamic axes, and they need only be fixed.


class ExportReply(TypedDict):
    """How long an export took, and the sizes that it holds for."""

    export_s: float
    bounds: list[Bound]


class CompileRequest(JobOptions):
    """Asks a backend to fill the folder `task.artifact`."""

    job: Literal["compile"]
    backend: str
    task: Fields  # This is a `runtimes.base.Task`.


class CompileReply(TypedDict):
    """The time and the memory that a compile took."""

    compile_s: float
    memory: MemorySummary


# Loading a model as one worker of a trial.


class _ReferenceFile(ReferenceReply):
    file: str
    skip: list[str]  # The outputs to leave out of the check.


class CheckAgainst(_ReferenceFile, total=False):
    """The reference that a worker checks its outputs against."""

    model: str  # The title of the model that gave it, with `--reference`.
    dtype: str | None  # The type that it was computed in, where that is known.


class OtherShape(TypedDict):
    """A model as it was prepared for one of its smaller shapes."""

    task: Fields
    check: CheckAgainst | None


class CallsSetup(TypedDict):
    """The shapes and inputs of a worker whose calls differ from one another."""

    dimensions: list[str]
    shapes: list[list[int]]  # These are the padded sizes that a call can have, smallest first.
    shares: list[float]  # Each shape has this share of the calls in a closed loop.
    bands: list[int]  # Latency is kept apart for each band of shapes.
    feeds: str | None  # The folder that the job `feeds` filled.
    others: list[OtherShape]
    loads_each: bool  # Each shape has an artifact, and `others` has all but the last.
    covers_all: bool  # Warm-up calls every shape, however long that takes.
    serves: bool  # An open loop will follow, in which batches may not be full.
    pads_batches: bool  # Its artifact takes any batch, but stands for one that has a fixed batch.


class WorkerSetup(JobOptions):
    """What a child needs in order to load a model as one worker of a trial."""

    backend: str
    task: Fields  # This is a `runtimes.base.Task`.
    worker: Fields  # This is a `runtimes.base.Worker`.
    check: CheckAgainst | None
    calls: CallsSetup | None


class ServerRequest(JobOptions):
    """Asks a child to become a server, which runs until the coordinator stops it."""

    job: Literal["server"]
    command: list[str]


class BareLoopRequest(WorkerSetup):
    """Asks for a backend's rate in a plain loop, with none of the timing code."""

    job: Literal["bare_loop"]


class BareLoopReply(TypedDict):
    """The rate of a plain loop, and how long fetching the outputs took after it and when idle."""

    calls_per_s: float
    fetch_after_s: float
    fetch_idle_s: list[float]


class CostsRequest(WorkerSetup):
    """Asks for the time of a call of each shape."""

    job: Literal["costs"]


class CostsReply(TypedDict):
    """The seconds of a call of each shape."""

    seconds: list[float]


class AgreementRequest(WorkerSetup, _RowsAnswered):
    """Asks how well a compiled model's answers agree with those that were saved."""

    job: Literal["agreement"]
    answers: AnswersReply


class WarmupLimit(TypedDict):
    """When warm-up ends. If both are None, it ends once the rate is steady."""

    calls: int | None
    seconds: float | None


# How much of warm-up goes on shapes. With `full`, each is called and many are timed. `short` times
# fewer, and `again` also calls no others, as this process has done so before. With `brief`, only
# the few that are timed are ever called, and they stand for the rest.
ShapesEffort = Literal["full", "short", "again", "brief"]


class MeasureRequest(WorkerSetup):
    """Asks a child to load a model, warm up, and then wait for turns."""

    job: Literal["measure"]
    nvtx: bool
    window_sync: str  # The file of the trial's `WindowSync`.
    first_slot: int  # The slot in it of this worker's first stream.
    barrier: str  # The file that the coordinator keeps locked until every worker is ready.
    warmup: WarmupLimit
    quota: int  # The calls that each stream is to make in a window, or 0 if windows are timed.
    queue: str | None  # The file of the `Queue`. Only a worker that will `serve` needs one.
    starts: list[float]  # Each stream begins at this fraction of its cycle of calls.
    # A worker may serve more models in turn. A request then needs so many calls of each of them.
    more: list[WorkerSetup]
    calls_per_request: list[float]
    samples_outputs: bool
    shapes_effort: ShapesEffort
    # The model stays loaded after the job. The next job is on that model, with other inputs.
    keeps_model: bool


class LoadedReply(TypedDict):
    """Says that a worker has loaded its model, and how long that took."""

    event: Literal["loaded"]
    import_s: float
    load_s: float


class CheckReport(TypedDict, total=False):
    """How one stream's outputs compare with the reference. It always has `status`."""

    status: Literal["passed", "failed", "inconclusive", "skipped"]
    reason: str
    reference: str | None
    reference_dtype: str | None
    max_error: float
    relative_error: float
    cosine: float
    precision: str
    tolerance: float
    left_out: list[str]


class CallsReport(TypedDict):
    """How the warm-up of calls of several shapes, or on several inputs, went."""

    shapes: int
    shapes_warmed: int
    cold_share: float  # The other shapes have this share of the calls.
    probes: list[tuple[int, int, int]]  # Each is a call's items, shape and nanoseconds.
    longest_call_s: float
    partial_batches: bool  # A batch that is not full runs at its real size.


class ModelReport(TypedDict):
    """How one of a worker's models loaded, warmed up and was checked."""

    effective: dict[str, Any]  # It comes from `Runner.describe`, and may have any key.
    checks: list[CheckReport]  # There is one for each stream and each shape that is checked.
    calls: CallsReport | None
    loading: MemorySummary


class ReadyReply(TypedDict):
    """Says that a worker has warmed up, and is about to wait at the barrier."""

    event: Literal["ready"]
    warmup: Fields  # This is the `timing.warmup.WarmupResult` of the slowest stream.
    threads: int
    peak_bytes: int
    models: list[ModelReport]
    outputs: Fields | None  # It comes from `checking.output_samples`, if it was asked for.
    parts: dict[str, float]  # It comes from `Runner.profile`.


class TurnRequest(TypedDict):
    """Asks a worker to make calls through one window."""

    do: Literal["turn"]
    turn: Fields  # This is a `timing.window_sync.Turn`.
    kind: str  # It is `together`, `solo`, `alone` or `uncounted`. CPU use is added up for each.
    model: int | None  # A worker of several models is to call only this one.


class DrainedReply(TypedDict):
    """Says that a worker's last call of the turn has ended."""

    event: Literal["drained"]


class CountRequest(TypedDict):
    """Asks for the work inside the last turn's window, in nanoseconds of the monotonic clock."""

    opened: int
    closed: int


class CountedReply(TypedDict):
    """A worker's work inside one window, over all its streams."""

    event: Literal["counted"]
    bins: list[float]  # The calls in each `bin_ns` since the window opened.
    bin_ns: int
    held_ns: float  # A stream was held back for this long on average, to keep pace with its peers.
    latency: Fields  # This is a `timing.histogram.Histogram`.
    kept: list[tuple[int, float]]  # The start, and the nanoseconds per call, of each kept span.
    # The rest are empty unless the calls' shapes differ.
    kept_shapes: list[int]
    latency_by_band: list[Fields]
    compiles_ns: list[int]  # These were the first calls of their shapes, and took far too long.


class ServeRequest(TypedDict):
    """Asks a worker to serve the queue until it is empty or the rules end the run."""

    do: Literal["serve"]
    rules: Fields  # This is a `timing.batching.Rules`.


class ServedReply(TypedDict):
    """Says that a worker has stopped serving, and has added its calls to the queue's log."""

    event: Literal["served"]


class SampleRequest(TypedDict):
    """Asks a worker to make calls outside any window, and to say at which lines they spend time."""

    do: Literal["sample"]
    seconds: float


class SampledReply(TypedDict):
    """The share of its time that a worker's first stream spent at each line of Python."""

    event: Literal["sampled"]
    lines: dict[str, float]


class FinishRequest(TypedDict):
    """Asks a worker to release its model and end the `measure` job."""

    do: Literal["finish"]


class TurnsReport(TypedDict):
    """How a worker used the CPU between its turns and during them."""

    resting_cpu_s: float
    resting_s: float
    usage: dict[str, dict[str, float]]  # It holds `CpuUsage.per_second` for each kind of turn.


class MeasureReply(TurnsReport):
    """A worker's final report of its CPU and memory use."""

    memory: dict[str, MemorySummary]  # The phases are `load` and `steady`.


# What any child may say.


class HelloReply(TypedDict):
    """A child's first message. `pid` is the worker's own, not its reaper's."""

    event: Literal["hello"]
    pid: int


ErrorKind = Literal["refusal", "fallback", "exception"]


class ErrorReply(TypedDict):
    """Says why a job failed. The child exits after sending it."""

    event: Literal["error"]
    message: str
    kind: ErrorKind


class EndedReply(TypedDict):
    """The reaper's notice that its worker has ended. A negative `code` is a signal's number."""

    event: Literal["ended"]
    code: int


JobRequest = Union[
    ServerRequest,
    ProbeRequest,
    PreloadRequest,
    LocateRequest,
    VetRequest,
    IdentifyRequest,
    RowsRequest,
    PrepareRequest,
    FeedsRequest,
    CostsRequest,
    ListFilesRequest,
    AnswersRequest,
    AgreementRequest,
    ReferenceRequest,
    IsolationRequest,
    ServingRequest,
    ExportRequest,
    CompileRequest,
    BareLoopRequest,
    MeasureRequest,
]
# What a measuring worker may be sent while it rests.
WorkerCommand = Union[TurnRequest, ServeRequest, SampleRequest, FinishRequest]
AnyRequest = Union[JobRequest, WorkerCommand, CountRequest]
# Every reply but `done`.
EventReply = Union[
    HelloReply,
    LoadedReply,
    ReadyReply,
    DrainedReply,
    CountedReply,
    ServedReply,
    SampledReply,
    ErrorReply,
    EndedReply,
]
