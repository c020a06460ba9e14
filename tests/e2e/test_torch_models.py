"""Each way to give a torch model, in real workers."""

import json
from pathlib import Path

import onnx
import pytest
import torch
import transformers

import percore
from percore.artifacts.cache import Cache
from percore.commands.tune import trials
from support.language_models import SMALL_GPT2
from support.running import ROOT, TORCH_MODELS, brief

pytestmark = pytest.mark.usefixtures("forked_children")


def test_a_live_module_runs_in_each_type_and_is_left_alone():
    class FromANotebook(torch.nn.Linear):
        def forward(self, x, scale):
            return super().forward(x) * scale

    module = FromANotebook(64, 64)
    result = brief(module, args=torch.rand(2, 64), kwargs={"scale": 3}, dtype="bf16,int8")
    narrow, refused = result.cases
    assert (narrow.model, narrow.batch, narrow.check.status) == ("FromANotebook", 2, "passed")
    assert narrow.check.precision == "bf16" and narrow.check.relative_error > 1e-4
    assert refused.status == "failed" and "--dtype int8" in refused.error
    assert module.training and module.weight.dtype == torch.float32


def test_an_empty_artifact_has_no_size(plug_in):
    import transformers

    plug_in("empty", ROOT / "tests/support/empty_compiler.py", "EmptyCompiler")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.BertConfig(vocab_size=50, intermediate_size=8, **sizes).save_pretrained("bert")
    [case] = brief("hf:bert", backend="empty", random_weights=True).cases
    assert (case.status, case.artifact.bytes) == ("ok", None)


def test_a_torch_function_is_given_the_sizes():
    result = brief(
        f"torch:{TORCH_MODELS}:sized",
        f"torch:{TORCH_MODELS}:sized_inside",
        sizes="length=2,5",
        batch=2,
    )
    assert [(case.check.status, case.bucketing) for case in result.cases] == [
        ("passed", "none"),
        ("passed", "auto:3"),
    ]
    assert result.cases[1].buckets[-1] == 5


@pytest.mark.slow
def test_a_saved_folder_is_deployed_with_its_weights_and_nothing_else():
    config = transformers.GPT2Config(**SMALL_GPT2, n_positions=32)
    transformers.GPT2ForSequenceClassification(config).save_pretrained("tuned")
    Path("tuned/train.csv").write_text("private")
    percore.deploy(brief("hf:tuned"), "local", "out")
    [model] = json.loads(Path("out/deployment.json").read_text())["models"]
    [[task]] = model["tasks"].values()
    copy = Path(task["source"].replace("hf:${FOLDER}", "out"))
    assert sorted(file.name for file in copy.iterdir()) == ["config.json", "model.safetensors"]
    assert model["requests"]["lengths"][0]["most"] == 32


@pytest.mark.long
@pytest.mark.slow
def test_a_search_under_a_target_times_no_part_batch_that_its_pick_could_not_run(monkeypatch):
    items, screen_of = {}, trials.screen_of

    def spy(case, *others):
        warmups = (w for worker in case.trials[-1].workers for w in worker.calls_warmups)
        items.setdefault(case.batch, set()).update(n for w in warmups for n, *_ in w.probes)
        return screen_of(case, *others)

    monkeypatch.setattr(trials, "screen_of", spy)
    given = {"backend": "onnxruntime", "batch": "1,4", "layout": "1x1", "trials": 1, "warmup": 1}
    given |= {"args": torch.rand(1, 64), "duration": 0.15, "p50": "1s", "budget": 8}
    percore.tune(torch.nn.Linear(64, 8), compile_budget="5m", **given)
    assert items[4] <= {4}


def test_a_search_exports_once_for_every_batch_and_gives_its_pick_a_fixed_one():
    progress, notes = percore.Progress(), []
    progress.detail = notes.append
    given = {"backend": "onnxruntime", "batch": "1,4", "layout": "1x1", "trials": 1, "warmup": 1}
    example = {"args": torch.rand(1, 64), "duration": 0.15, "progress": progress}
    result = percore.tune(torch.nn.Linear(64, 8), **given, **example)
    assert [(case.batch, case.error) for case in result.cases if case.is_reported][-1] == (4, None)
    assert result.pick.check.status == "passed"
    assert [note.split(", ")[1][:9] for note in notes if note.startswith("exported")] == [
        "any batch"
    ]
    exports = (entry for entry in Cache().entries() if entry.title.endswith("as ONNX, batch 4"))
    [declared] = onnx.load(next(exports).folder / "model.onnx").graph.input
    assert [size.dim_value for size in declared.type.tensor_type.shape.dim] == [4, 64]
