"""`percore deploy`: the files, their owners' schemas, and the answers of the deployed model."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import kubernetes_validate
import numpy as np
import onnx
import pytest
import yaml
from google.protobuf import text_format

import percore
from percore.results.files import save_result
from percore_workers.deployed import manifest, models, wire
from percore_workers.deployed.padding import BadRequest
from support import graphs, results
from support.machines import NEURON_WORKLOAD, STAND_INS
from support.running import BRIEF, CPUS, ROOT, brief, briefest, call, invoke, needs_two_cpus

pytestmark = pytest.mark.usefixtures("forked_children")

TARGETS = ["local", "systemd", "compose", "kubernetes", "triton"]


@cache
def triton_schema():
    """Load the generated module alone, since its package would import gRPC."""
    [package] = importlib.util.find_spec("tritonclient").submodule_search_locations
    spec = importlib.util.spec_from_file_location("config", f"{package}/grpc/model_config_pb2.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def triton_config(folder):
    [file] = Path(folder).glob("repository/*/config.pbtxt")
    return text_format.Parse(file.read_text(), triton_schema().ModelConfig())


def kubernetes_objects(folder):
    objects = list(yaml.safe_load_all(Path(folder, "kubernetes.yaml").read_text()))
    for resource in objects:
        kubernetes_validate.validate(resource, "1.33", strict=True)
    return {resource["kind"]: resource["spec"] for resource in objects}


def container(folder):
    return kubernetes_objects(folder)["Deployment"]["template"]["spec"]["containers"][0]


def compose_service(folder):
    file = f"{folder}/compose.yaml"
    check = ["-m", "check_jsonschema", "--builtin-schema=vendor.compose-spec", file]
    subprocess.run([sys.executable, *check], check=True, capture_output=True)
    [service] = yaml.safe_load(Path(file).read_text())["services"].values()
    return service


def loaded(folder):
    deployment = manifest.read(folder)
    model = models.load(deployment["models"][0], deployment["workers"][0], CPUS)
    model.attach(0)
    return model


def ask(model, *requests):
    return model.answer(0, [model.items_of({"inputs": inputs}) for inputs in requests])


@needs_two_cpus
def test_each_format_passes_its_owners_check_and_names_no_path_of_this_machine(tmp_path):
    name = "a b$c%d'e#`{x}.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(onnx.load(graphs.linear())), name)
    percore.run(name, **BRIEF, layout="2x1", batch=4, out="r.json")
    for target in TARGETS:
        percore.deploy("r.json", target, target)
        for file in (path for path in Path(target).rglob("*") if path.is_file()):
            assert not any(
                str(folder).encode() in file.read_bytes() for folder in (tmp_path.parent, ROOT)
            )
    config = triton_config("triton")
    assert (config.backend, config.max_batch_size) == ("onnxruntime", 4)
    assert [(group.count, group.host_policy) for group in config.instance_group] == [
        (1, "worker_0"),
        (1, "worker_1"),
    ]
    assert config.parameters["intra_op_thread_count"].string_value == "1"
    assert config.HasField("dynamic_batching")
    assert "--host-policy=worker_1,cpu-cores=" in Path("triton/README.md").read_text()
    assert compose_service("compose")["image"].startswith("a-b-c-d-e-x:")
    resources = container("kubernetes")["resources"]
    assert resources["requests"] == resources["limits"] and int(resources["limits"]["cpu"]) >= 2
    hosts = [manifest.read(target)["host"] for target in ("local", "compose", "kubernetes")]
    assert hosts == ["127.0.0.1", "127.0.0.1", "0.0.0.0"]
    objects, pod = kubernetes_objects("kubernetes"), container("kubernetes")
    assert objects["Service"]["type"] == "ClusterIP"
    assert objects["Deployment"]["template"]["spec"]["securityContext"]["runAsNonRoot"]
    assert pod["readinessProbe"]["httpGet"]["path"] == "/health" and pod["livenessProbe"]
    assert "/health" in compose_service("compose")["healthcheck"]["test"][-1]
    assert "\nUSER 10001\n" in Path("compose/Dockerfile").read_text()
    code = {path.stem for path in Path("local/percore_workers").rglob("*.py")}
    assert "onnx_runtime" in code and not code & {"neuron", "runner", "torch_eager", "measure"}
    assert all("==" in line for line in Path("local/requirements.txt").read_text().split())
    if shutil.which("systemd-analyze"):
        check = ["systemd-analyze", "verify", "systemd/a-b-c-d-e-x.service"]
        assert (
            "a-b-c" not in subprocess.run(check, check=True, capture_output=True, text=True).stderr
        )


def test_requests_are_padded_to_their_bucket_and_each_gets_its_own_rows(empty_cache):
    model = graphs.relu(shape=("batch", "n"))
    briefest(model, sizes="n=2:1,3:1,8:1", buckets="4/8", batch=2, out="r.json")
    percore.deploy("r.json", "local", "first")
    shutil.rmtree(empty_cache)
    Path(model).unlink()
    served = loaded(Path("first").rename("moved"))
    short, long = ask(served, {"x": [[1, -1]]}, {"x": [[2, 2, 2], [3, 3, 3]]})
    assert short["y"].tolist() == [[1, 0]]
    assert long["y"].tolist() == [[2, 2, 2], [3, 3, 3]]
    assert ask(served, {"x": np.ones((1, 5))})[0]["y"].shape == (1, 5)
    for inputs, cause in (
        ({"x": np.ones((1, 0))}, "at least 1"),
        ({"z": [[1]]}, "give the inputs"),
    ):
        with pytest.raises(BadRequest, match=cause):
            ask(served, inputs)


def test_a_request_that_is_malformed_or_fails_the_model_fails_alone():
    briefest(graphs.embedding(), shape="sequence_length=4", batch=2, out="r.json")
    percore.deploy("r.json", "local", "out")
    served = loaded("out")
    requests = [{"input_ids": [[1, 2]], "attention_mask": [[1, 1]]}] * 2
    items = [served.items_of({"inputs": request}) for request in requests]
    items[1][0]["input_ids"] += 999  # It has passed the checks, so the model itself fails on it.
    good, bad = models.answer_each(served, 0, items)
    assert good["y"].tolist() == [[2] * 8] and bad is None
    with pytest.raises(BadRequest, match="sequence_length must be the same in every input"):
        ask(served, {"input_ids": [[1, 2]], "attention_mask": [[1, 1, 1]]})
    with pytest.raises(BadRequest, match="dtype, shape and base64"):
        wire.unpacked({"dtype": "i8,(", "shape": [1], "base64": ""})


@pytest.mark.parametrize("buckets", ["4/8", "8"])
def test_only_lengths_are_padded_and_whole_numbers_are_never_changed(buckets):
    pixels = {"x": (onnx.TensorProto.UINT8, ["batch", "n", 3])}
    model = graphs.save("cast.onnx", [("Cast", "x", "y", {"to": onnx.TensorProto.FLOAT})], pixels)
    briefest(model, sizes="n=2:1,8:1", buckets=buckets, out="r.json")
    percore.deploy("r.json", "local", "out")
    served = loaded("out")
    assert ask(served, {"x": [[[1, 2, 255]]]})[0]["y"][0, 0].tolist() == [1, 2, 255]
    for pixel, cause in (([1, 2], r"shape \[\*, \*, 3\]"), ([1, 2, 256], "uint8 cannot hold")):
        with pytest.raises(BadRequest, match=cause):
            ask(served, {"x": [[pixel]]})


@pytest.mark.parametrize("batch", [1, 2])
def test_an_output_whose_batch_axis_is_not_the_first_is_divided_along_it(batch):
    model = graphs.save("turned.onnx", [("Transpose", "x", "y", {})], {"x": ["batch", 2]})
    briefest(model, batch=batch, out="r.json")
    percore.deploy("r.json", "local", "out")
    first, second = ask(loaded("out"), {"x": [[1, 2]]}, {"x": [[3, 4], [5, 6]]})
    assert (first["y"].tolist(), second["y"].tolist()) == ([[1], [2]], [[3, 5], [4, 6]])


def test_tritons_python_backend_runs_what_its_own_cannot():
    briefest(
        graphs.relu(shape=("batch", "n")), sizes="n=2:1,8:1", buckets="4/8", batch=2, out="r.json"
    )
    percore.deploy("r.json", "triton", "t")
    config = triton_config("t")
    assert config.backend == "python" and config.input[0].allow_ragged_batch
    script = """
import json, os, runpy, numpy as np, triton_python_backend_utils as triton
model = runpy.run_path("t/repository/relu/1/model.py")["TritonPythonModel"]()
config = {"input": [{"name": "x"}], "output": [{"name": "y", "data_type": "TYPE_FP32"}]}
model.initialize({"model_config": json.dumps(config), "model_instance_name": "worker_0_0",
                  "model_repository": os.path.abspath("t/repository/relu")})
good, bad = model.execute([[triton.Tensor("x", np.ones((1, n), "float32"))] for n in (3, 0)])
print(good.output_tensors[0].as_numpy().tolist(), bad.error.message)
"""
    with_stand_in = {**os.environ, "PYTHONPATH": str(STAND_INS / "site")}
    printed = subprocess.check_output([sys.executable, "-c", script], env=with_stand_in, text=True)
    assert printed.startswith("[[1.0, 1.0, 1.0]]") and "at least 1" in printed


def test_each_neuron_worker_has_its_own_core_in_every_target(machine):
    machine(lnc_ms=[5, 5], record_jobs=True)
    brief(NEURON_WORKLOAD, cores="neuron", layout=None, lnc=2, out="r.json")
    for target in TARGETS:
        percore.deploy("r.json", target, target)
        variables = [worker["environment"] for worker in manifest.read(target)["workers"]]
        assert [environment["NEURON_RT_VISIBLE_CORES"] for environment in variables] == list("0123")
        assert {environment["NEURON_LOGICAL_NC_CONFIG"] for environment in variables} == {"2"}
    assert len(triton_config("triton").instance_group) == 4
    assert container("kubernetes")["resources"]["limits"]["aws.amazon.com/neuron"] == "1"
    assert compose_service("compose")["devices"] == ["/dev/neuron0"]


def test_the_measured_neuron_cores_are_served_and_not_the_first_ones(machine):
    machine(lnc_ms=[5, 5], record_jobs=True)
    brief(NEURON_WORKLOAD, cores="neuron:0,2", layout=None, lnc=1, out="r.json")
    for target in ("systemd", "compose", "kubernetes"):
        percore.deploy("r.json", target, target)
    visible = {"NEURON_RT_VISIBLE_CORES": "0,2"}
    assert manifest.read("systemd")["devices"] == visible
    assert compose_service("compose")["environment"] == visible
    assert container("kubernetes")["env"] == [{"name": "NEURON_RT_VISIBLE_CORES", "value": "0,2"}]


def test_a_retrained_model_gets_another_image():
    images = []
    for scale in (1, 2):
        percore.deploy(
            briefest(graphs.linear(scale=scale)), "kubernetes", f"k{scale}", image="a:5000/b"
        )
        images.append(container(f"k{scale}")["image"])
    assert images[0] != images[1] and images[0].startswith("a:5000/b:")


def test_a_pod_for_a_whole_machine_fits_on_that_machine_and_has_it_to_itself():
    result = brief(call("noop"), instance_type="c7i.large")
    percore.deploy(result, "kubernetes", "part")
    count = int(container("part")["resources"]["limits"]["cpu"])
    result.host.online_cpus = count
    percore.deploy(result, "kubernetes", "whole")
    resources = container("whole")["resources"]
    assert float(resources["requests"]["cpu"]) <= count - 0.6 and "cpu" not in resources["limits"]
    pod = kubernetes_objects("whole")["Deployment"]["template"]["spec"]
    assert pod["affinity"]["podAntiAffinity"] and "c7i.large" in pod["nodeSelector"].values()


def test_triton_is_given_a_scalar_as_an_array_of_one():
    model = graphs.save("scaled.onnx", [("Mul", "x k", "y", {})], {"x": ["batch", "n"], "k": []})
    briefest(model, sizes="n=2,8", backend="openvino", value="k=2", out="r.json")
    percore.deploy("r.json", "triton", "t")
    scalar = triton_config("t").input[1]
    assert list(scalar.dims) == [1] and not scalar.HasField("reshape")
    served = loaded("t")
    inputs = served.with_scalars({"x": np.ones((1, 2)), "k": np.array([3.0])})
    assert ask(served, inputs)[0]["y"].tolist() == [[3, 3]]


def test_each_jetson_worker_has_its_own_dla_in_every_target(machine):
    machine(dlas=2, dla_ms=5)
    brief(graphs.conv(), backend="tensorrt", cores="dla", layout=None, out="r.json")
    for target in TARGETS:
        percore.deploy("r.json", target, target)
        assert [worker["core"] for worker in manifest.read(target)["workers"]] == ["dla:0", "dla:1"]
    groups = triton_config("triton").instance_group
    assert [group.secondary_devices[0].device_id for group in groups] == [0, 1]
    assert Path("triton/repository/conv/1/model.plan").exists()
    assert "nvidia.com/gpu" in container("kubernetes")["resources"]["limits"]


def test_a_plan_gives_kubernetes_its_replicas_zones_and_autoscaler():
    [case] = brief(call("sleeps"), out="r.json").cases
    rate = case.throughput.mean
    Path("t.csv").write_text(f"hour,rps\n0,{rate}\n12,{4.5 * rate}")
    order = percore.plan("r.json", traffic="t.csv", zones=2, headroom="25%", partial=True)
    with pytest.raises(percore.UsageError, match="the plan is only a floor"):
        percore.deploy("r.json", "kubernetes", "k", plan=order)
    order.options[0].server = "local"
    Path("plan.json").write_text(order.model_dump_json())
    invoke("deploy", "r.json", "--for=kubernetes", "--out=k", "--plan=plan.json", "--host=0.0.0.0")
    objects = kubernetes_objects("k")
    scaler = objects["HorizontalPodAutoscaler"]
    assert (scaler["minReplicas"], scaler["maxReplicas"]) == (4, 12)
    assert "replicas" not in objects["Deployment"]
    cpus = int(container("k")["resources"]["limits"]["cpu"])
    assert scaler["metrics"][0]["resource"]["target"]["averageUtilization"] == int(37.5 / cpus)
    assert (
        "Service" in objects
        and objects["Deployment"]["template"]["spec"]["topologySpreadConstraints"]
    )


def test_what_cannot_be_served_is_refused_by_name_and_nothing_is_written():
    brief(call("costs_its_size"), sizes="n=1,2", batch=2, batching="by-size", out="size.json")
    brief(call("sleeps"), call("noop"), together=True, out="shared.json")
    briefest(graphs.linear(), out="changed.json")
    graphs.linear(scale=2)
    total = graphs.save("sum.onnx", [("ReduceSum", "x", "y", {})], {"x": ["batch", 3]})
    briefest(total, batch=2, out="sum.json")
    save_result(results.result("t", results.case(1, status="failed", error="it died")), "dead.json")
    for file, target, cause in (
        ("size.json", "local", "can batch by size"),
        ("shared.json", "triton", "these workers serve several in turn"),
        ("changed.json", "local", "has changed since it was measured"),
        ("sum.json", "local", "its output 'y' has no row for each item"),
        ("dead.json", "local", "it died"),
        ("shared.json", "tritn", "triton"),
    ):
        with pytest.raises(percore.UsageError, match=cause):
            percore.deploy(file, target, "out")
    assert not [name for name in os.listdir() if name.startswith((".percore", "out"))]
    with pytest.raises(percore.UsageError, match="is never overwritten"):
        percore.deploy("shared.json", "local", ".")


def test_a_file_that_cannot_be_saved_is_refused_with_flags_that_the_command_has():
    briefest(graphs.linear(), out="r.json")
    flags = ["deploy", "r.json", "--out=served", "--verify"]
    for words, remedy in (
        ([*flags, "--save=r.json"], "r.json exists; give another --save"),
        (
            [*flags, "--save=r.md"],
            "--save r.md must end in .json; for a report, use `percore report`",
        ),
        (["ops", "--out=r.json"], "add --overwrite to replace it, or give another --out"),
    ):
        assert " ".join(invoke(*words, status=2).stderr.split()).endswith(remedy)


def test_variables_that_the_measurement_inherited_are_said():
    result = brief(call("noop"))
    result.cases[0].effective["inherited_variables"] = ["NEURON_RT_LOG_LEVEL"]
    assert "with NEURON_RT_LOG_LEVEL set" in percore.deploy(result, "local", "out").notes[0]


def test_an_undecided_ranking_is_said():
    brief(call("sleeps"), batch="1", streams="1,2", out="r.json")
    [doubt, _] = percore.deploy("r.json", "local", "out").notes
    assert (
        "not shown to be faster than" in doubt and doubt[:20] in Path("out/README.md").read_text()
    )
    assert json.loads(Path("out/request-sleeps.json").read_text())["items"] == 1
