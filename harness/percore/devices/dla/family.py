"""The family `dla`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from percore import text
from percore.cases.specs import PartSpec
from percore.devices.accelerator import Discovery
from percore.devices.cuda import jetson, tensorrt
from percore.devices.dla import findings
from percore.devices.dla.power import DlaPower
from percore.devices.family import ContainerNeeds, Experiment
from percore.errors import UsageError
from percore.host import description, sysfs
from percore.host.places import Device, Place, family_of, index_of
from percore.results.models import Case, Part

_LAYER_COLUMNS = {"DLA layers": "dla", "reformats": "reformat", "GPU layers": "gpu"}


class Dla(tensorrt.NvidiaAccelerator):
    """DLAs. No variable pins a worker to one: the runtime is told which to load an engine on."""

    name = "dla"
    title = "DLA"
    works_with = ("cuda",)
    counting_backend = "tensorrt"
    rules = findings.RULES
    shares_host_memory = True
    enqueue_may_block = True
    pinning_advice = findings.SET_THE_CORE
    idle_state = "suspended"
    used_singly = False  # Nobody watches one DLA on purpose.
    check_model = "check-net-fp16"

    def container_needs(self, places: Sequence[Place]) -> ContainerNeeds:
        return jetson.CONTAINER_NEEDS

    def triton_instance(self, place: Place, rank: int) -> str:
        dla = f"{{ kind: KIND_NVDLA device_id: {index_of(place.core)} }}"
        return f"kind: KIND_GPU gpus: [0] secondary_devices: [{dla}]"

    def discover(self, counted: int | None, lnc: int | None) -> Discovery:
        """Find the DLAs, or raise UsageError.

        Only TensorRT knows how many can be used. Unasked, take those that the kernel shows.
        """
        on_board = [index_of(core) for core in jetson.dla_folders()]
        if usable := on_board if counted is None else list(range(counted)):
            board = description.instance_type(sysfs.ROOT) or "DLA"
            devices = [Device(self.name, index, board) for index in usable]
            return Discovery(devices, whole=len(usable) >= len(on_board))
        if on_board:
            raise UsageError(
                f"this board has {len(on_board)} DLAs, and TensorRT counts none. Give a container "
                "--runtime nvidia, and use a TensorRT that has DLA: up to 10.7, or 11.4.1"
            )
        witness = "the kernel shows" if counted is None else "TensorRT counts"
        raise UsageError(
            f"there is no DLA here: {witness} none. AGX Orin, Orin NX and Xavier have them, and "
            "Orin Nano and Thor do not; try --cores cuda"
        )

    def sensors(self, cpus: list[int], devices: Sequence[Device | Place]) -> list[partial[Any]]:
        return [partial(DlaPower)] if jetson.is_jetson() else []

    def misplacement(
        self, case: Case, worked: list[dict[str, bool]], effective: Mapping[str, Any]
    ) -> str | None:
        """Return the error for an engine that ran on the GPU in place of a DLA, or the reverse.

        An engine that does not record its layers may be for the other kind of core.
        """
        states = [on for cores in worked for core, on in cores.items() if family_of(core) == "dla"]
        on_dla = "dla" in map(family_of, case.cores)
        if case.backend != "tensorrt" or not states or any(states) == on_dla:
            return None
        if on_dla:
            return (
                "no DLA was powered while it ran, so the engine is for the GPU; give --cores cuda"
            )
        if not effective["layers"]["cuda"]:
            return "a DLA was powered while it ran, so the engine is for one; give --cores dla"
        return None

    def experiments(self, spec: PartSpec) -> Iterator[Experiment]:
        places = spec.placement.places
        yield from tensorrt.with_option(spec, "without copies", "copies", "off")
        if spec.format == "onnx":  # An engine that is already built cannot be changed.
            yield from tensorrt.with_option(spec, "with native formats", "io", "native")
            yield from tensorrt.with_option(spec, "without fallback", "gpu_fallback", "off")
        if spec.backend.name == "tensorrt" and all(place.family == "dla" for place in places):
            yield from tensorrt.as_threads(
                spec, {"dla_cores": [index_of(place.core) for place in places]}
            )

    def collision(self, hurt: Part, other: Part) -> tuple[str, str, str] | None:
        return findings.on_the_gpu_too(hurt, other) or findings.on_the_gpu_too(other, hurt)

    def case_warnings(self, case: Case) -> list[str]:
        if on_gpu := case.effective.get("layers", {}).get("dla", {}).get("gpu"):
            return [f"The GPU runs {text.counted(on_gpu, 'layer')} of the DLA's engine."]
        return []

    def report_columns(self, case: Case) -> dict[str, str]:
        engines = case.effective.get("layers", {}).values()
        return {
            heading: " + ".join(str(layers.get(kind, "?")) for layers in engines)
            for heading, kind in _LAYER_COLUMNS.items()
        }
