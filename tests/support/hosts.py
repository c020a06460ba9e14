"""Made-up sysfs trees with the shapes of real machines."""

from percore.host import cpu


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def machine(root, cores, allowed=None):
    """`cores` holds, for each physical core: its CPUs, its node, its L3 and its capacity."""
    base, count = "sys/devices/system/cpu", sum(len(core[0]) for core in cores)
    files = {f"{base}/online": f"0-{count - 1}"}
    for threads, node, l3, capacity in cores:
        sharing = [number for core in cores if core[2] == l3 for number in core[0]]
        for number in threads:
            folder = f"{base}/cpu{number}"
            files[f"{folder}/topology/thread_siblings_list"] = ",".join(map(str, threads))
            files[f"{folder}/node{node}/cpulist"] = ""
            files[f"{folder}/cpu_capacity"] = capacity
            files[f"{folder}/cache/index0/level"] = 1
            if l3 is not None:
                files[f"{folder}/cache/index3/level"] = 3
                files[f"{folder}/cache/index3/shared_cpu_list"] = ",".join(map(str, sharing))
    return cpu.discover(write(root, files), allowed or range(count))


def server(cores, nodes, l3_cores, smt=True):
    return [
        ((i, i + cores) if smt else (i,), i * nodes // cores, i // l3_cores, 1024)
        for i in range(cores)
    ]


XEON_192 = server(96, nodes=2, l3_cores=48)
EPYC_192 = server(96, nodes=2, l3_cores=8)
GRAVITON_64 = server(64, nodes=1, l3_cores=64, smt=False)
BIG_LITTLE = [((i,), 0, None, 414 if i < 4 else 1024) for i in range(8)]
RAPTOR_LAKE = [((2 * i, 2 * i + 1), 0, 0, 1024) for i in range(8)] + [
    ((i,), 0, 0, 1024) for i in range(16, 32)
]
RAPTOR_LAKE_FILES = {"sys/devices/cpu_core/cpus": "0-15", "sys/devices/cpu_atom/cpus": "16-31"}
