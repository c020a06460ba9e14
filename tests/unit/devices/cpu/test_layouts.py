"""The layouts of workers on made-up CPUs, and under their quotas."""

import pytest

from percore.devices.cpu import host_checks
from percore.devices.cpu.layouts import default_layouts, place
from percore.host import cgroups, cpu
from support import hosts


def names(topology):
    return " ".join(f"{workers}x{threads}" for workers, threads in default_layouts(topology))


@pytest.mark.parametrize(
    ("cores", "files", "expected"),
    [
        (hosts.XEON_192, {}, "192x1 96x1 16x6 2x48 1x96"),
        (hosts.EPYC_192, {}, "192x1 96x1 48x2 12x8 2x48 1x96"),
        (hosts.GRAVITON_64, {}, "64x1 8x8 1x64"),
        (hosts.RAPTOR_LAKE, hosts.RAPTOR_LAKE_FILES, "32x1 24x1 12x2 1x8 1x24"),
        (hosts.BIG_LITTLE, {}, "8x1 4x2 2x4 1x4 1x8"),
        (hosts.server(1, 1, 1), {}, "2x1 1x1 1x2"),
        (hosts.server(1, 1, 1, smt=False), {}, "1x1"),
    ],
)
def test_default_layouts_are_few_and_respect_the_topology(tmp_path, cores, files, expected):
    topology = hosts.machine(hosts.write(tmp_path, files), cores)
    assert names(topology) == expected
    by_number = {logical.number: logical for logical in topology.cpus}
    for workers, threads in default_layouts(topology):
        groups = [worker.cpus for worker in place(topology, workers, threads).places]
        assert [len(group) for group in groups] == [threads] * workers
        assert len({number for group in groups for number in group}) == workers * threads
        if workers > 1:
            kinds = [{(by_number[n].node, by_number[n].efficient) for n in g} for g in groups]
            assert all(len(kind) == 1 for kind in kinds)


def test_siblings_come_last_and_stay_in_one_worker(tmp_path):
    topology = hosts.machine(tmp_path, hosts.EPYC_192)
    assert [worker.cpus for worker in place(topology, 96, 1).places] == [[n] for n in range(96)]
    assert [worker.cpus for worker in place(topology, 96, 2).places] == [
        [n, n + 96] for n in range(96)
    ]
    assert [worker.core for worker in place(topology, 2, 8).places] == ["cpu:0", "cpu:48"]


def test_efficient_cores_come_last_and_are_their_own_kind(tmp_path):
    topology = hosts.machine(tmp_path, hosts.BIG_LITTLE)
    assert place(topology, 1, 4).places[0].cpus == [4, 5, 6, 7]
    assert [worker.kind for worker in place(topology, 2, 4).places] == ["cpu-E", "cpu-P"]


def test_part_of_an_instance_is_labelled(tmp_path):
    whole = hosts.machine(tmp_path, hosts.server(8, 1, 8))
    part = cpu.discover(tmp_path, [2, 3, 10, 11])
    assert names(part) == "4x1 2x1 1x2 1x4"
    assert place(whole, 8, 1).whole_instance
    assert not place(whole, 7, 1).whole_instance
    assert not place(part, 4, 1).whole_instance
    assert "4 of 16 CPUs" in host_checks.limits(part, tmp_path)[0]


V2 = {
    "proc/self/cgroup": "0::/pods/one",
    "proc/self/mountinfo": "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
    "sys/fs/cgroup/pods/one/cpu.max": "max 100000",
    "sys/fs/cgroup/pods/cpu.max": "450000 100000",
    "sys/fs/cgroup/pods/one/memory.max": "1000",
    "sys/fs/cgroup/pods/one/memory.stat": "anon 300\nfile 600",
}
V1_IN_A_CONTAINER = {
    "proc/self/cgroup": "4:cpu,cpuacct:/docker/ab\n3:memory:/docker/ab\n2:cpuset:/docker/ab",
    "proc/self/mountinfo": "1 0 0:1 /docker/ab /sys/fs/cgroup/cpu ro - cgroup x rw,cpu,cpuacct\n"
    "2 0 0:2 /docker/ab /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "225000",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "50000",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000",
    "sys/fs/cgroup/memory/memory.stat": "total_rss 300\ntotal_cache 600",
}


@pytest.mark.parametrize("files", [V2, V1_IN_A_CONTAINER])
def test_a_quota_shrinks_the_layouts(tmp_path, files):
    topology = hosts.machine(hosts.write(tmp_path, files), hosts.GRAVITON_64)
    assert (topology.quota, cgroups.memory_room(tmp_path)) == (4.5, 700)
    assert names(topology) == "4x1 2x2 1x4"
    large = place(topology, 64, 1)
    assert not large.whole_instance and "quota" in large.warnings[0]


def test_no_limit_and_no_sysfs_are_fine(tmp_path):
    hosts.write(tmp_path, {**V1_IN_A_CONTAINER, "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1"})
    topology = cpu.discover(tmp_path, [0, 1])
    assert (topology.quota, names(topology)) == (None, "2x1 1x2")
