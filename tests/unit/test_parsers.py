"""Whatever they are given, the parsers answer or refuse."""

import contextlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from percore import UsageError, text
from percore.cases.machine import parse_cores
from percore.commands.plan.readers import prices
from percore.devices.ascend import discovery as ascend
from percore.devices.ascend.family import parse_npu_common
from percore.devices.cuda import discovery as nvidia
from percore.devices.cuda import jetson
from percore.devices.neuron import discovery as neuron
from percore.devices.neuron import monitor as neuron_monitor
from percore.host import sysfs
from percore.settings import toml_file
from percore.settings.load import LoadSettings
from percore.settings.table import flag, parse
from percore.settings.words import words_for
from support.running import ROOT

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

NEURON_LS = '[{"neuron_device": 0, "nc_count": 2, "cpu_affinity": "0-3", "neuroncore_ids": [0, 1]}]'
MONITOR = (
    '{"neuron_runtime_data": [{"pid": 1, "report": {"neuroncore_counters": {"period": 1, '
    '"neuroncores_in_use": {"0": {"neuroncore_utilization": 50}}}}}]}'
)
NVIDIA_SMI = (
    "GPU 0: NVIDIA H100 (UUID: GPU-0abc)\n"
    "GPU 1: NVIDIA A100 (UUID: GPU-1abc)\n"
    "  MIG 1g.5gb     Device  0: (UUID: MIG-0def)"
)
NPU_COMMON = (
    "NPU ID : 0\nChip ID : 0\nAicore Usage Rate(%) : 5\nTemperature(C) : 46\n"
    "Chip Name : mcu\nTemperature(C) : 40"
)
PARSERS = [
    (parse_cores, "cpu:0-3,8"),
    (parse_cores, "dla:0-1,3,dla:2,cuda"),
    (neuron.parse, NEURON_LS),
    (nvidia.parse, NVIDIA_SMI),
    (
        ascend.parse_map,
        "NPU ID  Chip ID  Chip Logic ID  Chip Name\n0  0  0  Ascend 910B1\n0 1 - Mcu",
    ),
    (
        ascend.parse_topology,
        "  NPU0  NPU1  CPU Affinity\nNPU0  X  HCCS  0-23\nNPU1  HCCS  X  24-47",
    ),
    (jetson.parse_tegrastats, "EMC_FREQ 10%@1600 GR3D_FREQ 62%@[306] VDD_IN 4067mW/4000mW"),
    (neuron_monitor.parse_neuron_monitor, MONITOR),
    (parse_npu_common, NPU_COMMON),
]
for_each_parser = pytest.mark.parametrize(
    ("parser", "sample"),
    PARSERS,
    ids=[
        f"{parser.__module__.removeprefix('percore.')}.{parser.__name__}" for parser, _ in PARSERS
    ],
)


def mangled(sample):
    """The sample, with a stretch of it replaced."""
    filler = st.text('0123456789-,.:"[]{} \nx', max_size=4) | st.sampled_from(["null", '""', "[]"])
    parts = st.tuples(st.integers(0, len(sample)), st.integers(0, 8), filler)
    return parts.map(lambda cut: sample[: cut[0]] + cut[2] + sample[cut[0] + cut[1] :])


@for_each_parser
def test_each_sample_is_read_before_it_is_mangled(parser, sample):
    """Mangling a sample that its parser ignores would test only the empty result."""
    assert parser(sample)


@for_each_parser
@settings(max_examples=300)
@given(st.data())
def test_mangled_output_of_a_tool_never_crashes(parser, sample, data):
    # That one's caller tries another format on a ValueError.
    with contextlib.suppress(ValueError if parser is neuron.parse else UsageError):
        parser(data.draw(mangled(sample)))


@given(st.sets(st.integers(0, 300)))
def test_ranges_read_back(numbers):
    assert sysfs.parse_ranges(text.ranges(numbers)) == sorted(numbers)


@in_one_folder
@given(
    mangled((ROOT / "examples/experiment.toml").read_text()),
    st.sampled_from(["utf-8-sig", "utf-16"]),
)
def test_a_mangled_experiment_file_is_read_or_gets_its_name(content, encoding):
    Path("e.toml").write_text(content, encoding, newline="\r\n")
    try:
        assert toml_file.read("e.toml")["models"]
    except UsageError as error:
        assert "e.toml" in str(error)


@in_one_folder
@given(mangled("instance_type;price_per_hour;x\na;0,5 $;1\nb;1.234,50;2\n"))
def test_a_mangled_price_file_is_read_or_gets_its_name(content):
    Path("p.csv").write_text(content)
    try:
        assert min(prices.read("p.csv", []).on_demand.values()) > 0
    except UsageError as error:
        assert "p.csv" in str(error)


@given(
    st.integers(1, 10**7),
    st.integers(1, 999),
    st.lists(st.integers(1, 99), min_size=1, unique=True),
)
def test_settings_survive_being_written_as_words(ms, permille, batch):
    given = {"p99": f"{ms}ms", "margin": f"{permille / 10}%", "batch": batch, "rate": ms / 8}
    before = parse(given, LoadSettings)
    words = words_for(LoadSettings, before)[1:]
    after = parse(dict(zip(words[::2], words[1::2], strict=True)), LoadSettings)
    for name, value in before.items():
        assert getattr(LoadSettings(**after), name) == pytest.approx(value), flag(name)
