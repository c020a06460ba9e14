"""Where workers would go on a machine of stand-ins, and the samples of real tools' output."""

import os
from pathlib import Path

import pytest

from percore.cases.machine import Machine
from percore.devices.inventory import Inventory
from percore.host import cpu
from percore.settings.table import Settings, parse
from support.running import ROOT

SAMPLES = Path(os.environ.get("PERCORE_SAMPLES", ROOT.parent / "shared/samples"))


needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="no vendors' samples are at hand")


def placed(cores, topology=None, **settings):
    inventory, settings = Inventory(), Settings(**parse(settings))
    return Machine(topology or cpu.discover(), inventory).placements(cores, "call", settings)


def shown(placement, variable):
    return [place.environment[variable] for place in placement.places]
