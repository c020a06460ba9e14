"""A real two-node Ray cluster. A head contacts outside addresses, so it gets only loopback."""

import fcntl
import os
import socket
import struct
import tempfile
from pathlib import Path

import pytest

from support.running import CPUS

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@pytest.fixture(scope="session")
def quiet_ray():
    routes = Path("/proc/self/net/route").read_text().splitlines()[1:]
    if routes or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("no loopback-only network namespace: `unshare --net` is not allowed here")
    if len(CPUS) < 2:
        pytest.skip("two nodes need two CPUs")
    with socket.socket() as unheard, tempfile.TemporaryDirectory() as home:
        fcntl.ioctl(unheard, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        unheard.bind(("127.0.0.1", 0))
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL=f"http://127.0.0.1:{unheard.getsockname()[1]}/",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            PERCORE_CACHE_DIR=f"{home}/cache",
        )
        yield


@pytest.fixture
def cluster(quiet_ray):
    from ray.cluster_utils import Cluster

    ray_cluster = Cluster()

    def add(name, cpu, **more):
        os.sched_setaffinity(0, [CPUS[cpu]])
        try:
            resources = {"TPU": 0, f"has_{name}": 1}
            labels = {"instance-type": name}
            return ray_cluster.add_node(num_cpus=1, labels=labels, resources=resources, **more)
        finally:
            os.sched_setaffinity(0, CPUS)

    ray_cluster.add = add
    add("small", 0, include_dashboard=False)
    ray_cluster.second = add("large", 1, num_gpus=1)
    yield ray_cluster
    ray_cluster.shutdown()
