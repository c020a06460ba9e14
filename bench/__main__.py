from __future__ import annotations

import os
import sys
import tempfile

import percore
from bench import (
    accuracy,
    balancers,
    capacity,
    cost,
    gating,
    language_models,
    ordering,
    orders,
    overhead,
    peers,
    scorecard,
    searches,
    server_limits,
    servers,
    serving,
    sizes,
    slices,
    together,
    tokens,
    triton,
    tuning,
)
from percore.reports.sections.preamble import host_line

SECTIONS = {
    "rates": accuracy.known_rates,
    "simulation": accuracy.simulation,
    "sizes": sizes.known_rates,
    "size-costs": sizes.costs,
    "sentences": sizes.real_sentences,
    "together": together.known_rates,
    "server-rates": servers.known_rates,
    "wrk": servers.beside_wrk,
    "open-loop": servers.beside_an_open_loop,
    "client": servers.client_speed,
    "proxy": servers.proxy_cost,
    "triton": triton.two_copies,
    "deciding": tuning.deciding,
    "landscapes": tuning.landscapes,
    "tune-minilm": searches.minilm,
    "tune-resnet": searches.resnet,
    "agreement": searches.agreement,
    "slices": slices.sliced_over_unbroken,
    "overhead": overhead.harness,
    "backends": overhead.backends,
    "peers": peers.best_cases,
    "per-call": peers.cost_per_call,
    "trial": cost.between_windows,
    "help": cost.help_time,
    "growth": cost.growth,
    "report": cost.big_report,
    "coordinator": cost.coordinator,
    "memory": cost.memory,
    "scale": cost.scale,
    "first": cost.first_answer,
    "ops": cost.operators,
    "causes": scorecard.real,
    "device-causes": scorecard.simulated,
    "queues": capacity.simulated,
    "load": capacity.fixed_service,
    "loadgen": capacity.beside_loadgen,
    "server-queues": server_limits.simulated,
    "server-limits": server_limits.known,
    "token-figures": tokens.figures,
    "token-limits": tokens.limits,
    "token-queues": tokens.simulated,
    "guidellm": language_models.beside_guidellm,
    "slots": language_models.planted_slots,
    "gate": gating.simulated,
    "drift": gating.real,
    "budgets": gating.budgets,
    "served": ordering.served,
    "balancers": balancers.orders,
    "serving": serving.rate,
    "overload": serving.overload,
    "answers": serving.answers,
    "folder": serving.fresh_environment,
    "order-minilm": orders.minilm,
    "order-resnet": orders.resnet,
    "year": ordering.a_year,
}

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
chosen = sys.argv[1:] or list(SECTIONS)
if set(chosen) - set(SECTIONS):
    sys.exit(f"the sections are: {' '.join(SECTIONS)}")
with tempfile.TemporaryDirectory(prefix="percore-bench-") as scratch:
    os.chdir(scratch)
    os.environ["PERCORE_CACHE_DIR"] = os.path.join(scratch, "cache")
    print(host_line(percore.doctor().host))
    for name in chosen:
        print(f"\n{name}", flush=True)
        SECTIONS[name]()
