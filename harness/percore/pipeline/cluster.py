"""`--ray`: each node searches and verifies, and their results are planned on together."""

from __future__ import annotations

import tempfile
from typing import Any

from percore.commands.plan.order import Order
from percore.commands.plan.order_report import OrderReport
from percore.errors import UsageError
from percore.fleet import bundle
from percore.pipeline.folder import NODES, Experiment, Folder
from percore.pipeline.schedule import Schedule
from percore.pipeline.settings import MeasuringSettings
from percore.pipeline.steps import MORE_TIME, NoOrder, Steps, experiment_of, for_the_search
from percore.progress import Progress
from percore.reports.document import Block, Paragraph
from percore.results import files
from percore.results.models import Result
from percore.settings import toml_file


class Nodes:
    """The measuring on a cluster, and the folder that gets a result from each node."""

    def __init__(self, given: dict[str, Any], headroom: float, progress: Progress) -> None:
        settings = MeasuringSettings(
            **{name: given[name] for name in ("budget", "dry_run", "overwrite") if name in given}
        )
        shared = {"budget": settings.budget, "node_headroom": f"{headroom:.10g}"}
        self._given, self._progress = for_the_search(given) | shared, progress
        packed = bundle.pack(self._given, MeasuringSettings, progress)
        experiment = Experiment(words=packed.words, digest=packed.digest)
        self.folder = Folder(given["save"], experiment, settings.overwrite)
        self._given |= {"dry_run": settings.dry_run, "resume": True}

    def measure(self) -> dict[str, Result]:
        """Run each node that has no complete result yet, and return all the results."""
        from percore.fleet.driver import ClusterRun

        if not self._given["dry_run"]:
            self.folder.take_over()
        with tempfile.TemporaryDirectory(prefix="percore-") as unused:
            out = unused if self._given["dry_run"] else self.folder.file(NODES)
            return ClusterRun(self._given | {"out": out}, MeasuringSettings, self._progress).run()


class ClusterReport(OrderReport):
    """The order from a cluster, whose nodes keep no server's folder."""

    @classmethod
    def of(cls, order: Order) -> ClusterReport:
        """Return an order's report, without the commands that need those folders."""
        for option in order.options:
            option.folder = option.command_to_prove = option.predicted_instances = None
        return cls(order)

    def next_step(self) -> list[Block]:
        if not self.order.options:
            return [Paragraph(f"Next, mend what the nodes report, or {MORE_TIME}.")]
        best = self.order.options[0].instance_type
        return [Paragraph(f"Next, for the server's folder, repeat this on {best} without --ray.")]


def measure_node(
    models: list[str], flags: dict[str, Any], progress: Progress, began: float
) -> None:
    """Search and verify on this node, and save the verification where the cluster looks for it."""
    [out], headroom = flags.pop("page"), float(flags.pop("node_headroom"))
    given = toml_file.parsed({"models": models, **flags}, MeasuringSettings)
    schedule = Schedule.of(MeasuringSettings(**given), began)
    with tempfile.TemporaryDirectory(prefix="percore-") as scratch:
        folder = Folder(scratch, experiment_of(given, progress), overwrite=False)
        # Whether part of an instance will do is decided with the order.
        steps = Steps(given | {"partial": True}, folder, schedule, progress)
        try:
            with folder.opened():
                _, served = steps.measure(headroom)
        except NoOrder as why:
            raise UsageError(f"{why.reason}; {why.remedy}") from None
    files.save_result(served, out)
