"""What the record of a case has besides, if its MODEL is a server."""

from __future__ import annotations

import hashlib

from percore.artifacts import request_bodies, token_traffic
from percore.artifacts.cache import digest
from percore.artifacts.prepared import PreparedPart
from percore.results.models import Case
from percore.settings.table import Settings
from percore_workers.sources.servers import ServerUrl


def server_case(case: Case, part: PreparedPart, settings: Settings) -> Case:
    """Return a case's record as a server's. This reads its requests, and so refuses bad ones."""
    spec = part.spec
    for text in [*settings.header, settings.path or "", settings.ready or ""]:
        settings.secrets.revealed(text)
    bodies = request_bodies.read(settings.request) if settings.request else []
    requests = sorted(hashlib.sha256(body.content).hexdigest() for body in bodies)
    if settings.api:
        traffic = token_traffic.read(settings)
        requests = [settings.api, traffic.digest]
        case.api, case.lengths, case.id = (
            settings.api,
            traffic.lengths,
            digest(case.id, requests)[:12],
        )
        case.caveats += traffic.caveats
        case.missing_flags = traffic.missing_flags
    case.requests_digest = digest(requests)[:12] if requests else None
    hidden = settings.secrets.settings_in(" ".join([case.model, *sorted(settings.header)]))
    case.model_digest = digest(case.model_digest, hidden, requests)
    case.server = spec.source.server
    if settings.streams:  # Otherwise its first warm-up finds the number.
        case.in_flight, case.id = spec.streams, digest(case.id, spec.streams)[:12]
    if isinstance(spec.source, ServerUrl):
        case.cores, case.workers[0].core, case.workers[0].cpus = [], "url", []
    return case
