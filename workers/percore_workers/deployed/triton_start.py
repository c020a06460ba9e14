"""Starts Triton on a deployed folder, with a host policy for each worker."""

from __future__ import annotations

import os
import sys
from typing import Sequence

from percore_workers.deployed import manifest, worker_places
from percore_workers.deployed.manifest import Manifest

REPOSITORY = "repository"


def command(deployment: Manifest, given: Sequence[int], repository: str) -> list[str]:
    """Return the command line, for a server that is given these CPUs."""
    words = ["tritonserver", f"--model-repository={repository}"]
    for offset, protocol in enumerate(("http", "grpc", "metrics")):
        address = deployment["host"]
        if ":" in address:  # Each of its two libraries has its own way to write IPv6.
            address = f"[{address}]" if protocol == "grpc" else f"ipv6:{address}"
        words += [f"--{protocol}-address={address}"]
        words += [f"--{protocol}-port={deployment['port'] + offset}"]
    # Otherwise Triton would batch a model that was measured with no batching.
    words.append("--backend-config=default-max-batch-size=0")
    # Otherwise TensorRT's instances on one GPU, or on its DLAs, would share one thread.
    words.append("--backend-config=tensorrt,execution-policy=BLOCKING")
    for index, worker in enumerate(deployment["workers"]):
        # Triton takes only ranges, even of one CPU.
        cores = ",".join(f"{cpu}-{cpu}" for cpu in worker_places.cpus_of(worker, given))
        words.append(f"--host-policy=worker_{index},cpu-cores={cores}")
    return words


def main(folder: str) -> None:
    """Replace this process by Triton. Any arguments are passed on."""
    deployment, repository = manifest.read(folder), os.path.join(folder, REPOSITORY)
    words = command(deployment, worker_places.given_cpus(deployment), repository)
    worker_places.choose_devices(deployment)
    try:
        os.execvp(words[0], [*words, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"cannot start {words[0]}: {error.strerror}; run this in Triton's container")
