"""The buckets and the ways of batching that `tune` tries, when items differ in size."""

from __future__ import annotations

from percore.artifacts.preparer import Preparer
from percore.cases.specs import PartSpec
from percore.commands.tune.settings import TuneSettings
from percore.settings.sizes import UNPADDED, USUAL_BUCKETS
from percore.sizes.batching import ARRIVAL, BY_SIZE
from percore_workers.runtimes.base import ShapeSupport

_AUTOMATIC = (USUAL_BUCKETS, "auto:6")


class Paddings:
    """Lists what suits each backend, asking about each only once."""

    def __init__(self, settings: TuneSettings, preparer: Preparer) -> None:
        self._settings, self._preparer = settings, preparer
        self._support: dict[tuple[object, ...], ShapeSupport | None] = {}

    def usual(self, spec: PartSpec) -> str | None:
        """Return the entry of `--buckets` that `run` would take, or None without sizes."""
        if (support := self._supported(spec, padded=False)) is None:
            return None
        return UNPADDED if support == "any" else USUAL_BUCKETS

    def of(self, spec: PartSpec, batch: int) -> list[tuple[str | None, str]]:
        """Return each entry of `--buckets` with each way of batching that is worth a trial."""
        if (usual := self.usual(spec)) is None:
            return [(None, ARRIVAL)]
        settings = self._settings
        batchings = (settings.batching or [ARRIVAL]) if batch > 1 else [ARRIVAL]
        if settings.buckets:
            return [(buckets, batching) for buckets in settings.buckets for batching in batchings]
        pairs: list[tuple[str | None, str]] = []
        for batching in batchings:
            # Batches of one exact size would hardly ever fill, outside an offline job.
            if usual == UNPADDED and batching == ARRIVAL:
                pairs.append((UNPADDED, batching))
            # Where buckets neither sort the items nor fix the shapes, they only add padding.
            if batching == BY_SIZE or self._supported(spec, padded=True) != "any":
                pairs += [(buckets, batching) for buckets in _AUTOMATIC]
        return pairs

    def _supported(self, spec: PartSpec, padded: bool) -> ShapeSupport | None:
        if not (self._settings.sizes or self._settings.inputs):
            return None
        key = spec.name, spec.backend.name, spec.cores, spec.dtype, padded
        if key not in self._support:
            self._support[key] = self._preparer.shape_support(spec, padded)
        return self._support[key]
