"""Every setting, once. The flags, `experiment.toml` and the Python API are all made from this."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from difflib import get_close_matches
from enum import Enum, auto
from typing import Any, ClassVar

from percore.errors import UsageError
from percore.host.places import MOST_WORKERS
from percore.settings import sizes as size_values
from percore.settings import values
from percore.settings.policy import Policy
from percore.settings.secrets import Secrets
from percore.settings.values import commas, repeated, whole
from percore.targets import USUAL_ATTAINMENT

MOST_SAMPLES = 20_000  # This many calls are kept from one trial: about 400 kB of the file.
GENERATING = ("chat", "completions")
APIS = (*GENERATING, "embeddings")
API_COMMANDS = ("run", "load", "tune", "compare", "deploy", "plan")  # These take `--api`.


class Effect(Enum):
    """What a setting does to a figure. `plan` and `compare` keep cases apart by this."""

    # It changes a figure, so results that differ in it are alternatives, and are never pooled.
    # This is the default, so that a setting that nobody has thought about keeps cases apart.
    FIGURE = auto()
    # It changes the work or the traffic, so results that differ in it cannot be compared.
    WORK = auto()
    # It changes a figure through the case's id or its `timing`, which keep cases apart already.
    CASE = auto()
    # It changes only how well a figure is known, or what is done with it.
    NONE = auto()


def setting(
    parse: Callable[[Any], Any],
    default: Any,
    form: str,
    help: str,
    effect: Effect = Effect.FIGURE,
    with_paths: Callable[[Any, Callable[[str], str]], Any] = lambda value, moved: value,
) -> Any:
    """Declare a setting. With a list or a dict as its default, the flag can be repeated.

    `form` is how the help shows a value. `with_paths` returns a value with each file that the run
    reads `moved`. Such files follow an experiment file's folder, and travel to a cluster.
    """
    about = {"parse": parse, "form": form, "help": help, "effect": effect}
    about["with_paths"] = with_paths
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=about)
    return field(default=default, metadata=about)


def switch(help: str, effect: Effect = Effect.FIGURE, default: bool = False) -> Any:
    """Declare a setting that is on or off."""
    return setting(values.switch, default, "", help, effect)


# fmt: off
@dataclass(frozen=True)
class Settings:
    """The settings of a measuring command.

    Values are plain JSON, so that a result file can hold them.
    """

    kind: ClassVar[str] = "run"
    lacks: ClassVar[tuple[str, ...]] = ()  # A sibling command does not take these settings.
    policy: ClassVar[Policy] = Policy()

    models: list[str] = setting(
        repeated(values.path), [], "[MODEL... | FILE.toml]", "", Effect.CASE)
    same_model: bool = switch(
        "The MODELs are forms of one model, such as fp32 and int8: rank them together.",
        Effect.NONE)
    together: bool = switch(
        "The MODELs run at once, as parts of each set-up. In a setting, + joins a value for each, "
        "as in --layout 1x1+3x1.", Effect.CASE)
    per_request: int = setting(
        whole(1, 10_000), 1, "N+N",
        "With --together: the items of each model that one request needs. Default: one each.",
        Effect.CASE)
    side_by_side: bool = switch(
        "With --together: no model needs another's output, so a request's parts start at once.",
        Effect.NONE)
    # What differs between the models of `--together`. It has no flag; see `settings.parts`.
    parts: list[dict[str, Any]] = field(default_factory=list)
    backend: list[str] = setting(
        commas(values.name), [], "NAME,..", "Runtimes to compare. Default: from the model.",
        Effect.CASE)
    layout: list[str] = setting(
        commas(values.layout), [], "WxT,..",
        "W workers of T threads each, or for call: and server: on an accelerator, of T devices "
        "each. Default: the sensible splits of the CPUs, or a worker on each device.", Effect.CASE)
    oversubscribe: bool = switch("Allow more threads than CPUs.", Effect.NONE)
    cores: list[str] = setting(
        repeated(values.core_group), [], "CORES",
        "Cores that work together: a kind, such as cpu or neuron; or cpu:0-3; or dla:0,cuda:0. "
        "Repeat it for separate set-ups. `percore doctor` lists them.", Effect.CASE)
    lnc: list[int] = setting(
        commas(whole(1, 2)), [], "N,..", "Neuron's logical core size. Default: 1,2 from trn2 on.",
        Effect.CASE)
    per_core: list[int] = setting(
        commas(whole(1, MOST_WORKERS)), [1], "N,..", "Worker processes on each core. Default: 1.",
        Effect.CASE)
    streams: list[int] = setting(
        commas(whole(1, 256)), [], "N,..",
        "Calls in flight in each worker. Default: 1; for a server, as many as fill it.",
        Effect.CASE)
    batch: list[int] = setting(
        commas(whole(1, 2**20)), [], "N,..",
        "Items per call. Default: the model's fixed batch, or that of a small .npz; else 1.",
        Effect.CASE)
    dtype: list[str] = setting(
        commas(values.dtype), [], "TYPE,..", "Precision. Default: the model's own.", Effect.CASE)
    option: dict[str, list[str]] = setting(
        values.options, {}, "BACKEND.KEY=VALUE,..",
        "A backend's own setting (listed below). server.NAME fills {NAME} in a server's command.",
        Effect.CASE)
    compiler_args: str | None = setting(
        values.text, None, "TEXT", "Passed to the backend's compiler as typed.", Effect.CASE)
    shape: dict[str, list[int]] = setting(
        values.shapes, {}, "NAME=1x128", "An input's shape, or one dynamic dimension's size.",
        Effect.CASE)
    batch_axis: str | None = setting(
        values.axis, None, "NAME:N|none", "The input and axis that count items. Default: guessed.",
        Effect.CASE)
    inputs: str | None = setting(
        values.path, None, "FILE|FOLDER",
        "Real inputs, whose rows take turns: an .npz or a folder of them; for an hf: model, a "
        ".txt or .jsonl of texts, or a folder of images or audio; with --api, texts, ShareGPT "
        "conversations or an OpenAI batch file.",
        Effect.WORK, with_paths=lambda path, moved: moved(path))
    sizes: list[str] = setting(
        size_values.sizes, [], "DIM=16:70,64:30",
        "The mix of sizes in your traffic: each with its weight; or DIM=FILE, with one observed "
        "on each line; or a table, FILE.csv. With --api, DIM is prompt_tokens or output_tokens.",
        Effect.CASE, with_paths=size_values.with_paths)
    buckets: list[str] = setting(
        size_values.buckets, [], "none|A/B|auto:N,..",
        "Sizes to pad to: none, fixed ones as in 32/64/256, or the best N. "
        "Default: none where shapes are dynamic, else auto:3.", Effect.CASE)
    batching: list[str] = setting(
        commas(size_values.batching), [], "arrival|by-size,..",
        "A batch takes items as they come (the default), or only those of one bucket.", Effect.CASE)
    value: dict[str, list[str]] = setting(
        values.input_values, {}, "INPUT=VALUE,..",
        "The value of a small input, such as a speed or a sample rate.", Effect.WORK)
    request: str | None = setting(
        values.path, None, "FILE|FOLDER",
        "What a server is sent: a .json body, a .jsonl of bodies, or any other file or a folder of "
        "files, as they are. Default: a GET.",
        Effect.WORK, with_paths=lambda path, moved: moved(path))
    api: str | None = setting(
        values.one_of(*APIS), None, "|".join(APIS),
        "Speak OpenAI's protocol to a server, with requests made from --inputs, --sizes or "
        "--trace.", Effect.WORK)
    trace: str | None = setting(
        values.path, None, "FILE",
        "With --api: each request's time and its two lengths, as Azure, BurstGPT and Mooncake "
        "record them.", Effect.WORK, with_paths=lambda path, moved: moved(path))
    shared_prefixes: str | None = setting(
        values.one_of("cached", "new"), None, "cached|new",
        "With --api: whether the starts that only some prompts share are always in the "
        "server's cache, like system prompts, or come and go, like documents.", Effect.WORK)
    turns: str | None = setting(
        values.one_of("first", "all"), None, "first|all",
        "With --api: which questions of each conversation to send.", Effect.WORK)
    served_model: str | None = setting(
        values.word, None, "NAME",
        "With --api: the model to ask for. Default: the only one that the server lists.",
        Effect.WORK)
    form: str | None = setting(
        values.word, None, "FIELD", "Send the files of --request as uploads in this field.",
        Effect.WORK)
    skip_cache_check: bool = switch(
        "Do not test whether a server answers from a cache.")
    path: str | None = setting(
        values.route, None, "/PATH",
        "Where a server's requests go. Default: /predict, or that of --api.", Effect.WORK)
    ready: str | None = setting(
        values.route, None, "/PATH", "It answers 200 once a server is ready. Default: /health.",
        Effect.NONE)
    header: list[str] = setting(
        values.headers, [], "'NAME: VALUE'",
        "A header of every request to a server. Values are never saved or printed.", Effect.WORK)
    # The values that `models` and `header` refer to. It has no flag; see `settings.secrets`.
    secrets: Secrets = field(default_factory=Secrets)
    random_weights: bool = switch("Build a named model without downloading its weights.")
    check: bool = switch(
        "Compare outputs with the source model's before timing.", Effect.NONE, default=True)
    reference: str | None = setting(
        values.path, None, "MODEL",
        "The model that outputs are compared with, such as a quantised file's original.",
        Effect.NONE)
    skip_output: list[str] = setting(
        commas(values.word), [], "NAME,..", "Outputs to leave out of that check.", Effect.NONE)
    recompile: int = setting(
        whole(0, 100), 0, "N", "Time N compiles of each model, from cold.", Effect.NONE)
    duration: float | None = setting(
        values.seconds, None, "TIME", "Counted time together in each trial. "
        "Default: 3s; 20s on accelerators.", Effect.NONE)
    iterations: int | None = setting(
        whole(1, 10**12), None, "N", "Calls per worker, in place of --duration.", Effect.CASE)
    warmup: str = setting(
        values.warmup, "auto", "N|TIME|auto",
        "Calls, or a time. Default: auto, until the rate is steady (10s at most).", Effect.NONE)
    trials: int | None = setting(
        whole(1, 100_000), None, "N",
        "Rounds. Default: at least 3, then until --margin is reached or --budget is spent.",
        Effect.NONE)
    margin: float = setting(
        values.share(least_percent=0.25), 0.02, "PERCENT",
        "The precision to aim for, and a tie's width. Default: 2%.", Effect.NONE)
    budget: float = setting(
        values.seconds, 45.0, "TIME", "Time for measuring, compiling aside. Default: 45s.",
        Effect.NONE)
    quick: bool = switch("One short trial, with one solo core.", Effect.NONE)
    dry_run: bool = switch("Only list the set-ups, compiles and expected time.", Effect.NONE)
    slice: float | None = setting(
        values.slice_length, None, "TIME|off",
        "The shortest turn of a set-up. Default: 200ms; on accelerators off, one unbroken window.",
        Effect.CASE)
    solo: bool = switch(
        "Also time workers alone, to give the efficiency.", Effect.NONE, default=True)
    keep_samples: bool = switch(
        f"Save single calls' times: the first {MOST_SAMPLES:,} of a trial.", Effect.NONE)
    seed: int = setting(
        whole(0, 2**32 - 1), 0, "N", "For inputs and the order of turns.", Effect.NONE)
    timeout: float = setting(
        values.seconds, 600.0, "TIME",
        "How long a worker may load, or overrun a window, before it is hung. Default: 10m.",
        Effect.NONE)
    nvtx: bool = switch("Mark phases and calls with NVTX ranges, for Nsight Systems.")
    python: str | None = setting(
        values.path, None, "PATH", "Interpreter for the workers; it needs no percore.", Effect.NONE)
    instance_type: str | None = setting(
        values.word, None, "NAME", "A label for this machine. Default: read from local files.",
        Effect.NONE)
    ray: str | None = setting(
        values.word, None, "ADDRESS",
        "Run on every node of this Ray cluster. --out is then a folder, with a file for each.",
        Effect.NONE)
    node: list[str] = setting(
        repeated(values.word), [], "LABEL=VALUE|RESOURCE", "With --ray: only such nodes.",
        Effect.NONE)
    send: list[str] = setting(
        repeated(values.path), [], "PATH", "With --ray: more files or folders for the nodes.",
        Effect.NONE)
    node_timeout: float = setting(
        values.seconds, 600.0, "TIME", "How long a node may stay busy or silent. Default: 10m.",
        Effect.NONE)
    out: str | None = setting(
        values.path, None, "FILE.json", "The result file. Default: a new dated file.", Effect.NONE)
    resume: bool = switch("Complete the interrupted run that --out holds.", Effect.NONE)
    overwrite: bool = switch("Replace the files that --out and --report name.", Effect.NONE)
    report: list[str] = setting(
        repeated(values.path), [], "FILE",
        "Also write a report: .html, .md, .png, .csv, .xlsx or .trace.json.", Effect.NONE)
# fmt: on

    @classmethod
    def offered(cls) -> dict[str, Field[Any]]:
        """Return the settings that the command takes, by name."""
        with_flags = [setting for setting in fields(cls) if setting.metadata]
        return {setting.name: setting for setting in with_flags if setting.name not in cls.lacks}

    @classmethod
    def with_paths(cls, given: Mapping[str, Any], moved: Callable[[str], str]) -> dict[str, Any]:
        """Return some settings with each file that the run reads moved, other than the models."""
        offered = cls.offered()
        changed = {
            name: offered[name].metadata["with_paths"](value, moved)
            for name, value in given.items()
            if value and name in offered
        }
        if given.get("parts"):
            changed["parts"] = [cls.with_paths(part, moved) for part in given["parts"]]
        return {**given, **changed}

    @classmethod
    def with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Return some settings, with any default that the others change."""
        return given

    @property
    def generates(self) -> bool:
        """Whether a server is asked to generate tokens."""
        return self.api in GENERATING

    @property
    def serves_arrivals(self) -> bool:
        """Whether an open loop will follow, in which a batch need not be full."""
        return False

    def default_timing(self, accelerated: bool) -> tuple[float, float]:
        """Return the seconds of a trial and of a slice, for where they are not given."""
        # An accelerator's clocks and heat take seconds to settle.
        return (20.0, 0.0) if accelerated else (3.0, 0.2)

    def filled(self) -> Settings:
        """Return a copy with the defaults that depend on other settings."""
        return replace(self, models=self.models or ["resnet50"])


# These do not change what is measured, so a resumed run may differ in them.
FLEET = ("ray", "node", "send", "node_timeout")
INCIDENTAL = ("dry_run", "timeout", "out", "resume", "overwrite", "report", "secrets", *FLEET)
_SINGULARS = {"model": "models", "part": "parts"}  # A `[[part]]` table names one `model`.


def redefined(name: str, default: Any, help: str) -> Any:
    """Declare one of `run`'s settings again, with another command's default and help."""
    about = {**Settings.offered()[name].metadata, "help": help}
    return setting(default=default, **about)


def flag(name: str) -> str:
    """Return the flag for a setting's name."""
    return "--" + name.replace("_", "-")


def name_of(key: str) -> str:
    """Return a setting's own name, however its key is spelt."""
    name = key.strip().lstrip("-").lower().replace("-", "_").replace(" ", "_")
    return _SINGULARS.get(name, name)


def parse_one(key: str, value: Any, kind: type[Settings] = Settings) -> tuple[str, Any]:
    """Parse one setting, and return its own name and its value."""
    known, name = kind.offered(), name_of(key)
    negated = name.startswith("no_") and name[3:] in known and not known[name[3:]].metadata["form"]
    name = name[3:] if negated else name
    if name not in known:
        close = get_close_matches(name, known, n=1)
        hint = f"did you mean '{close[0]}'?" if close else "--help lists them"
        raise UsageError(f"unknown setting '{key}'; {hint}")
    shown = "MODEL" if name == "models" else flag(name)
    parsed = values.checked(shown, known[name].metadata["parse"], value)
    return name, not parsed if negated else parsed


def parse(given: Mapping[str, Any], kind: type[Settings] = Settings) -> dict[str, Any]:
    """Parse settings, and return them by their own names. None stands for one not given."""
    return dict(parse_one(key, value, kind) for key, value in given.items() if value is not None)


def check(settings: Settings) -> None:
    """Refuse settings that contradict each other."""
    for name, other in (
        ("duration", "iterations"),
        ("resume", "overwrite"),
        ("slice", "iterations"),
    ):
        if getattr(settings, name) and getattr(settings, other):
            raise UsageError(f"{flag(name)} and {flag(other)} exclude each other; give one of them")
    if (settings.node or settings.send) and not settings.ray:
        raise UsageError("--node and --send are for a cluster's nodes; add --ray ADDRESS")
    if settings.reference and not settings.check:
        raise UsageError("--reference and --no-check exclude each other; give one of them")
    _check_api(settings)
    if not settings.together:
        check_sizes(settings)
    if settings.per_request > 1 and not settings.together:
        raise UsageError("--per-request goes with --together; for one model, see `percore plan`")
    if settings.side_by_side and not settings.together:
        raise UsageError("--side-by-side is for the models of --together; leave it out")
    if settings.together and (len(settings.models) < 2 or settings.same_model):
        raise UsageError("--together needs two MODELs or more, and no --same-model")
    if not settings.margin:
        raise UsageError("--margin must be above 0%; to fix the number of rounds, give --trials")
    for name in ("duration", "slice"):
        if 0 < (getattr(settings, name) or 0) < 0.01:
            raise UsageError(f"{flag(name)} must be at least 10ms")


def _check_api(settings: Settings) -> None:
    if settings.api and settings.kind not in API_COMMANDS:
        raise UsageError(f"`percore {settings.kind}` does not take --api")
    for name in ("trace", "shared_prefixes", "turns", "served_model"):
        if getattr(settings, name) and not settings.api:
            raise UsageError(f"{flag(name)} is for a language model's server; add --api chat")
    for name in ("ttft", "tpot"):
        if getattr(settings, name, None) and not settings.generates:
            raise UsageError(
                f"{flag(name)} is for a server that generates tokens; give --api chat or "
                "completions, or else a target such as --p99"
            )
    has_limit = getattr(settings, "ttft", None) or getattr(settings, "tpot", None)
    if getattr(settings, "attainment", USUAL_ATTAINMENT) != USUAL_ATTAINMENT and not has_limit:
        raise UsageError("--attainment is the share within --ttft and --tpot; add one of those")
    for name, others in {"api": ("request", "form"), "trace": ("inputs", "sizes")}.items():
        for other in others:
            if getattr(settings, name) and getattr(settings, other):
                raise UsageError(
                    f"{flag(name)} and {flag(other)} exclude each other; give one of them"
                )


def check_sizes(settings: Settings) -> None:
    """Refuse settings of one model's sizes that contradict each other."""
    if settings.sizes and settings.inputs and not settings.api:
        raise UsageError("with --inputs, the sizes come from the data; leave out --sizes")
    for name in ("buckets", "batching"):
        if getattr(settings, name) and not (settings.sizes or settings.inputs):
            raise UsageError(f"{flag(name)} needs items of several sizes; add --sizes or --inputs")
