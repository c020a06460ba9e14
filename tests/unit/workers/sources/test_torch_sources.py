"""Each form of torch model, prepared in this process."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from percore_workers.checking import compare
from percore_workers.inputs import feeds, row_files
from percore_workers.inputs.declared import Input
from percore_workers.inputs.request import Request
from percore_workers.inputs.resolver import ModelInputs
from percore_workers.inputs.shapes import Guess
from percore_workers.process import user_code
from percore_workers.protocol import Refusal
from percore_workers.runtimes.base import Task
from percore_workers.sources import source_for, torch_model
from support.language_models import ragged
from support.running import TORCH_MODELS

pytestmark = pytest.mark.filterwarnings("ignore")


def prepared(model, **request):
    return vars(source_for(model).prepare(Request(**request), "."))


def exports(model, **request):
    """It is built again from what was saved, and its export gives the reference's outputs."""
    import onnxruntime

    from percore_workers.runtimes.onnx_runtime import outputs_of

    facts = prepared(model, **request)
    random = request.get("random_weights", False)
    task = Task("", "./inputs.npz", ".", facts["batch"], None, 1, random_weights=random)
    source_for(model).export(task, ".")
    outputs = outputs_of(onnxruntime.InferenceSession("model.onnx"), feeds.load("inputs.npz"))
    against = {**facts["reference"], "file": "reference.npz", "skip": []}
    assert compare.check(outputs, against, "fp32")["status"] == "passed"
    return facts


@pytest.mark.parametrize(
    ("function", "asked", "batch", "shape"),
    [
        ("linear", 3, 3, [3, 16]),
        ("time_major", 3, 3, [7, 3, 4]),
        ("time_major", 7, 7, [7, 7, 4]),
        ("ignores_batch", None, 5, [5, 16]),
        ("ignores_batch", 8, 8, [8, 16]),
        ("flattens_tokens", 2, 2, [20, 16]),
    ],
)
def test_the_batch_counted_is_the_batch_that_runs(function, asked, batch, shape):
    facts = prepared(f"torch:{TORCH_MODELS}:{function}", batch=asked)
    assert (facts["batch"], facts["shapes"]) == (batch, {"input": shape})


def test_a_batch_read_off_an_example_is_flagged_as_a_guess():
    assert prepared(f"torch:{TORCH_MODELS}:ignores_batch", batch=2)["batch_guessed"]
    assert not prepared(f"torch:{TORCH_MODELS}:linear", batch=2)["batch_guessed"]


def test_tensors_inside_any_object_are_exported():
    outputs = exports(f"torch:{TORCH_MODELS}:policy")["reference"]["outputs"]
    assert outputs == ["output_0_loc", "output_0_scale", "output_1"]


def test_inputs_that_would_decay_are_refused():
    with pytest.raises(Refusal, match="in place"):
        prepared(f"torch:{TORCH_MODELS}:decays")


def test_the_digest_follows_a_setting_that_no_weight_shows(monkeypatch):
    Path("set.py").write_text(
        "import os, torch\ndef make(batch):\n"
        "    return torch.nn.LeakyReLU(float(os.environ['SLOPE'])), -torch.ones(batch, 2)\n"
    )
    digests = set()
    for slope in "112":
        monkeypatch.setenv("SLOPE", slope)
        digests.add(source_for("torch:set.py:make").identify(Request())["digest"])
    assert len(digests) == 2


def test_autocast_inside_the_model_sets_its_precision():
    assert prepared(f"torch:{TORCH_MODELS}:autocast")["dtype"] == "bf16"


def test_a_function_that_returns_no_module_is_refused():
    with pytest.raises(Refusal, match=r"must return \(module, example_args\)"):
        prepared(f"torch:{TORCH_MODELS}:not_a_module")


def test_the_digest_follows_the_file_and_the_weights_that_it_loads():
    def digest():
        user_code.import_function.cache_clear()
        return source_for("torch:mine.py:make").identify(Request())["digest"]

    Path("mine.py").write_text(
        "import torch\ndef make(batch):\n    net = torch.nn.Linear(2, 2)\n"
        "    net.bias.data = torch.load('bias.pt')\n    return net, torch.rand(batch, 2)\n"
    )
    torch.save(torch.zeros(2), "bias.pt")
    digests = [digest(), digest()]
    torch.save(torch.ones(2), "bias.pt")
    digests.append(digest())
    Path("mine.py").write_text(Path("mine.py").read_text() + "# edited\n")
    assert digests[0] == digests[1] and len({*digests, digest()}) == 3


def test_exported_programs():
    net, x = torch.nn.Linear(4, 2), torch.rand(3, 4)
    torch.export.save(torch.export.export(net, (x,)), "fixed.pt2")
    dynamic = torch.export.export(net, (x,), dynamic_shapes=[{0: torch.export.Dim("n")}])
    torch.export.save(dynamic, "dynamic.pt2")
    assert (prepared("fixed.pt2")["batch"], prepared("dynamic.pt2")["batch"]) == (3, 1)
    assert exports("dynamic.pt2", batch=9)["complexity"]["macs"] == 72
    with pytest.raises(Refusal, match="fixed at 3"):
        prepared("fixed.pt2", batch=2)


def test_torchscript():
    net = torch.nn.Linear(4, 2)
    torch.jit.trace(net, torch.rand(3, 4)).save("traced.pt")
    torch.jit.script(net).save("scripted.pt")
    torch.save(net.state_dict(), "weights-only.pt")
    shutil.copy("weights-only.pt", "wrong.pt2")
    assert exports("traced.pt")["shapes"] == {"input": [3, 4]}
    assert exports("scripted.pt", shapes={"input": [1, 4]}, batch=6)["shapes"] == {"input": [6, 4]}
    np.savez("real.npz", np.ones((2, 4)))
    assert prepared("scripted.pt", inputs="real.npz")["batch"] == 2
    for path, cause in [
        ("scripted.pt", "--shape input="),
        ("weights-only.pt", "torch:FILE.py:FUNC"),
        ("wrong.pt2", "torch.export.save"),
    ]:
        with pytest.raises(Refusal, match=cause):
            prepared(path)


SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def test_a_text_encoder_gets_inputs_from_its_config(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=50, **SMALL)).save_pretrained(
        "b"
    )
    facts = exports("hf:b", batch=2)
    assert facts["details"]["module"] == "BertModel"
    assert facts["shapes"] == {
        n: [2, 128] for n in ("input_ids", "attention_mask", "token_type_ids")
    }
    assert feeds.load("inputs.npz")["input_ids"].max() == 49
    assert prepared("hf:b", shapes={"sequence_length": [9]})["shapes"]["input_ids"] == [1, 9]


def test_an_image_encoder_needs_no_weights_if_they_are_random(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    transformers.ViTConfig(image_size=32, **SMALL).save_pretrained("vit")
    assert prepared("hf:vit", random_weights=True)["shapes"] == {"pixel_values": [1, 3, 32, 32]}
    with pytest.raises(Refusal, match="--random-weights"):
        prepared("hf:vit")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shapes", [{}, {"input": [1, 8, 4]}])
def test_a_torchscript_file_takes_sizes(shapes):
    import torch

    module = torch.nn.Linear(4, 2)
    (torch.jit.script(module) if shapes else torch.jit.trace(module, torch.rand(1, 8, 4))).save(
        "m.pt"
    )
    source, request = source_for("m.pt"), Request(2, shapes, sizes={"input[1]": 6})
    assert source.prepare(request, ".").shapes == {"input": [2, 6, 4]}
    smaller = source.model_inputs(request).settle(replace(request, sizes={"input[1]": 3}))
    assert smaller.feed["input"].shape == (2, 3, 4)


@pytest.mark.filterwarnings("ignore")
def test_an_exported_program_of_fixed_length_keeps_its_rows_padded():
    import torch

    class Masked(torch.nn.Module):
        def forward(self, input_ids, attention_mask):
            return input_ids * attention_mask

    np.savez("rows.npz", **(arrays := ragged([2, 5, 3])))
    examples = tuple(map(torch.from_numpy, arrays.values()))
    dynamic = [{0: torch.export.Dim("batch")}] * 2
    torch.export.save(torch.export.export(Masked(), examples, dynamic_shapes=dynamic), "m.pt2")
    job = {"request": {"inputs": "rows.npz"}, "texts": None, "folder": str(Path.cwd())}
    reply = row_files.read(source_for("m.pt2"), job)
    assert reply["dimensions"] == [] and "fixed at 8" in reply["caveats"][0]


def written_into(x):
    kept = torch.zeros(64)
    kept[:8].copy_(x[0, :8])
    return x * 2 if kept.max() > 0.5 else x


def facts_of(function, args, request=None, **fields):
    class Model(torch.nn.Module):
        def forward(self, x, other=None):
            return function(x) if other is None else function(x, other)

    model = torch_model.TorchModel(Model(), args, **fields)
    return torch_model.prepare(model, request or Request(), ".")


@pytest.mark.parametrize(
    ("function", "needs_real"),
    [
        (lambda x: torch.nonzero(x > 0.5), ["x"]),
        (lambda x: torch.masked_select(x, x > 0.5), ["x"]),
        (lambda x: x[x > 0.5], ["x"]),
        (lambda x: x[:, : (x > 0.5).sum()], ["x"]),
        (lambda x: x if x.softmax(1).max() > 0.9 else x @ x.T, ["x"]),
        (lambda x: x.repeat(int(x.sum().item()), 1), ["x"]),
        (lambda x: torch.tensor([value for value in x[0].tolist() if value > 0.5]), ["x"]),
        (lambda x: torch.from_numpy(np.unique(x.numpy().round())), ["x"]),
        (torch.inference_mode()(lambda x: x if x.mean() > 0.5 else -x), ["x"]),
        (written_into, ["x"]),
        (lambda x: torch.nn.functional.one_hot(x.argmax(1)), ["x"]),
        (lambda x: torch.nn.functional.one_hot(x.argmax(1), 64), []),
        (lambda x: torch.nn.functional.one_hot(x.argmax(1), num_classes=64), []),
        (lambda x: torch.where(x > 0.5, x, -x).topk(2).values + x[:, x.argmax(1)], []),
        (lambda x: x[:, torch.arange(64) < 8] + torch.eye(2).nonzero().sum().item(), []),
        (lambda x: x if torch.ones_like(x).all() else -x, []),
        (lambda x: x if x.isfinite().all() and not torch.isnan(x).any() else -x, []),
        (lambda x: x.clone().index_put_((x > 0.5,), torch.tensor(0.0)), []),
    ],
)
def test_only_a_model_whose_values_reach_a_size_or_a_branch_needs_real_inputs(function, needs_real):
    declared = [Input("x", "float32", ["batch", 64])]
    assert facts_of(function, (torch.zeros(1, 64),), inputs=declared).needs_real == needs_real


def test_an_example_is_no_real_data_but_an_example_of_a_control_is_the_users_choice():
    def detect(x, k):
        return x[x > 0.5].repeat(int(k))

    examples = torch.rand(1, 64), torch.tensor(2)
    facts = facts_of(detect, examples)
    assert (facts.needs_real, facts.sets_work) == (["x"], [])
    np.savez("real.npz", x=examples[0].numpy())
    assert facts_of(detect, examples, Request(inputs="real.npz")).needs_real == []
    declared = [Input("x", "float32", ["batch", 64]), Input("other", "int64", [])]
    assert facts_of(detect, examples, inputs=declared).sets_work == ["other"]


@pytest.mark.parametrize(
    ("name", "dtype", "is_a_guess"),
    [
        ("x_lengths", "int64", False),
        ("max_length", "int64", True),
        ("length_scale", "float32", True),
    ],
)
def test_only_a_true_length_follows_from_the_shapes(name, dtype, is_a_guess):
    declared = [Input("x", "float32", ["batch", 64]), Input(name, dtype, [1])]
    settled = ModelInputs.of(declared, Guess()).settle(Request())
    assert (name in settled.guessed) == is_a_guess
