"""What differs when a case's MODEL is a server: its options, its place, and the flags it takes."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from percore.cases.specs import Registered
from percore.errors import UsageError
from percore.host.cpu import Topology
from percore.host.places import Place, Placement
from percore.settings.table import Settings, flag
from percore_workers.runtimes.base import Option
from percore_workers.sources.base import Source
from percore_workers.sources.servers import FILLED_BY_PERCORE, ServerCommand, ServerUrl

_FOR_SERVERS = ("path", "ready", "request", "form", "header", "api", "skip_cache_check")
_FOR_MODELS = (
    "batch", "dtype", "shape", "batch_axis", "inputs", "sizes", "buckets", "batching", "value",
    "reference", "skip_output", "max_wait", "nvtx", "recompile",
)  # fmt: skip
_FOR_COPIES = ("layout", "cores", "lnc", "oversubscribe", "option", "python")


def with_options(backend: Registered, source: Source, settings: Settings) -> Registered:
    """Return a backend, with an option for each placeholder of a command that was given values."""
    if not isinstance(source, ServerCommand):
        return backend
    about = copy(backend.about)
    about.options = {
        name: Option("", "a placeholder in the server's command")
        for key in settings.option
        if (name := key.removeprefix(f"{backend.name}.")) in source.placeholders
    }
    for name in (name for name in about.options if name in FILLED_BY_PERCORE):
        raise UsageError(f"percore fills in {{{name}}} itself; give your own option another name")
    return replace(backend, about=about)


def at_url(topology: Topology) -> Placement:
    """Return the placement of a server that is already running. Its CPUs are only the client's."""
    place = Place(f"cpu:{topology.numbers[0]}", "url", topology.numbers, 1)
    unpinned = (
        "percore pinned nothing, and cannot see what this server runs on. Its rate is taken to be "
        "that of one instance, of the type that --instance-type names."
    )
    return Placement("url", [place], whole_instance=True, warnings=[unpinned])


def check_flags(settings: Settings, sources: Sequence[Source]) -> None:
    """Refuse a flag that would change nothing for these models, whether servers or not."""
    servers = [source for source in sources if source.server]
    if not servers and settings.api:
        raise UsageError(
            "percore generates no tokens itself, so --api needs a server that runs the model, as "
            "in 'server:vllm serve NAME --port {port}'; docs/language-models.md has recipes"
        )
    if not servers:
        _refuse(settings, _FOR_SERVERS, "is for a server:COMMAND or a URL; leave it out")
        return
    if settings.together:
        raise UsageError("--together is not for servers; give one server: that serves every model")
    if len(servers) < len(sources):
        raise UsageError("servers and models take different flags; measure them in separate runs")
    _refuse(
        settings,
        [name for name in _FOR_MODELS if not (settings.api and name in ("inputs", "sizes"))],
        "is not for a server. Give its requests with --request or --api, and its own flags with "
        "--option server.NAME=a,b and {NAME} in its command",
    )
    if settings.form and not settings.request:
        raise UsageError("--form uploads the files of --request; give that too")
    urls = [source for source in servers if isinstance(source, ServerUrl)]
    if settings.path and any(url.route.strip("/") for url in urls):
        raise UsageError("the URL has a path already; leave out --path")
    if len(urls) == len(servers):
        _refuse(settings, _FOR_COPIES, "is for servers that percore starts, and not for a URL")
        if max(settings.per_core, default=1) > 1 or "per-worker" in getattr(settings, "queue", []):
            raise UsageError("percore cannot see a URL's workers; leave out --per-core and --queue")


def _refuse(settings: Settings, names: Sequence[str], reason: str) -> None:
    for name in names:
        if getattr(settings, name, None):
            raise UsageError(f"{flag(name)} {reason}")
