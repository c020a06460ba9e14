import gc
import os
import signal

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
# Otherwise, in each of hundreds of children, OpenBLAS's idle threads spin after numpy's import.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"

# With torch imported, the usual threshold has every test search a million objects for cycles.
gc.set_threshold(50_000)

# A shell's background job inherits an ignored SIGINT, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("long") is None)


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def private_folders(tmp_path, shared_cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PERCORE_CACHE_DIR", str(shared_cache))
    monkeypatch.setenv("PERCORE_LOCK_DIR", str(tmp_path / "locks"))
    # Tests look for phrases in what is printed, so a paragraph must stay on one line.
    monkeypatch.setenv("COLUMNS", "10000")


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERCORE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Installs a backend for the coordinator only, as when workers use a vendor's interpreter."""

    def install(name, file, backend):
        info = tmp_path / f"site/{name}-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        entry = f"{name} = {file.stem}:{backend}"
        (info / "entry_points.txt").write_text(f"[percore.backends]\n{entry}\n")
        monkeypatch.syspath_prepend(info.parent)
        monkeypatch.syspath_prepend(file.parent)

    return install


@pytest.fixture
def machine(tmp_path, monkeypatch):
    from support import machines

    return lambda **settings: machines.set_up(monkeypatch, tmp_path, **settings)


@pytest.fixture
def forked_children(monkeypatch, request):
    """Spares children their imports. It is not for tests of how a child starts, or of memory.

    A slow test keeps its new interpreters.
    """
    from support import fork_server

    if not request.node.get_closest_marker("slow"):
        fork_server.fork_children(monkeypatch)


@pytest.fixture
def queues_settle_at_once(monkeypatch):
    """Has a few requests give a latency, for tests of how each request is timed."""
    monkeypatch.setattr("percore.capacity.rate_search.BURSTS_IN_A_WINDOW", 0)
