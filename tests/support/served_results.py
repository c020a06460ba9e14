"""Made-up results of users' servers."""

from percore.results.models import Capacity, CaseWorker, ClientUse
from support import results

COMMAND = "server:uvicorn app:app --port {port}"


def case(rate, model=COMMAND, failures=None, saturated=False, **fields):
    is_url = model.startswith("http")
    layout, count = ("url", 1) if is_url else ("2x1", 2)
    workers = [CaseWorker(index=n, core=f"cpu:{n}", kind="cpu", cpus=[n]) for n in range(count)]
    usual = {
        "id": model, "model": model, "backend": "server", "unit": "requests/s", "in_flight": 4,
        "server": "url" if is_url else "command", "layout": layout, "label": layout,
        "workers": workers,
    }  # fmt: skip
    measured = results.case(rate, 0.001, **usual | fields)
    for trial in measured.trials:
        trial.requests, trial.failures = 1000, failures or {}
        trial.client = ClientUse(processes=1, cpu=0.1, saturated=saturated)
    return measured


def result(*cases, name="t", settings=None, **host):
    made = results.result(name, *cases, **host)
    return made.model_copy(update={"settings": settings or {}})


def limit(predicted, error=0.01, proven=0.8, **fields):
    ends = {"predicted_low": predicted / (1 + error), "predicted_high": predicted * (1 + error)}
    rates = {"rate": proven * predicted, "at_least": proven * predicted, "predicted": predicted}
    usual = {"target": "p99 200 ms", "percentile": 99, "limit_ms": 200, "confirmed": True}
    return [Capacity(**usual | rates | ends | fields)]
