"""Takes a client of the user's server from new to warm, with `--api` or without."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from statistics import median

from percore.artifacts import token_traffic
from percore.host.cpu import Topology
from percore.measure.servers import token_warmup, traffic, warmup
from percore.measure.servers.load_client import LoadClient
from percore.measure.servers.probes import Probes
from percore.measure.servers.token_client import TokenClient
from percore.settings.table import Settings
from percore.settings.timing import Timing
from percore_workers.sources.base import Source

_LONE_REQUESTS = 5
_LONE_GENERATIONS = 2  # The first may meet a shape that has yet to be compiled.


def new_client(
    source: Source,
    settings: Settings,
    origins: list[str],
    topology: Topology,
    server_cpus: Collection[int],
    watch: Callable[[], None],
    seed: Sequence[int],
) -> LoadClient:
    """Return a client of the copies at these origins. Call `first_answers` next, and `close` it."""
    kind, posts = TokenClient if settings.api else LoadClient, traffic.posts_for(source, settings)
    requests = [[post] for post in posts]
    return kind(origins, requests, topology, server_cpus, settings.timeout, watch, seed)


def first_answers(
    client: LoadClient, source: Source, settings: Settings, scrub: Callable[[str], str]
) -> list[float]:
    """Return the seconds of each copy's first answer, and time a lone request.

    Raises as `warmup.first_answers` does, and with `--api`, UnlikeWork.
    """
    until = time.monotonic() + settings.timeout
    if not isinstance(client, TokenClient):
        posts = traffic.posts_for(source, settings)
        first_s = warmup.first_answers(client, posts, client.copies, until, scrub)
        stride, timeout_s = max(1, len(posts) // _LONE_REQUESTS), max(5, 4 * first_s[0])
        lone = (posts[n * stride % len(posts)] for n in range(_LONE_REQUESTS))
        answers = [answer for post in lone for answer in client.ask([(0, post)], timeout_s)]
        client.lone_s = median([a.seconds for a in answers if a.is_success] or first_s[:1])
        return first_s
    probes, asked = Probes(client, source, settings, scrub), token_traffic.read(settings)
    first_s = probes.first_answers(client.copies, until)
    client.lone_s = first_s[0]
    if settings.generates:
        probes.find_forcing(asked)
    probes.count_words()
    probes.check_long_prompts(asked)
    client.give_prompts(
        probes.with_replies_counted(asked) if asked.replies else asked, probes.dialect, scrub
    )
    client.time_alone(_LONE_GENERATIONS if settings.generates else _LONE_REQUESTS)
    return first_s


def warm_up(
    client: LoadClient, timing: Timing, in_flight: int | None, listeners: int | None = 1
) -> warmup.Warmed:
    """Load the server until it is warm. With no `in_flight`, also find how many fill it."""
    if isinstance(client, TokenClient) and client.generates:
        warmed = token_warmup.warm_up(client.burst, timing, in_flight)
        client.note_pace(warmed.last)
    else:
        warmed = warmup.warm_up(client, timing, in_flight, listeners)
    if isinstance(client, TokenClient):
        client.note_mix()
    return warmed
