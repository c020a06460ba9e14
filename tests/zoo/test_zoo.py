"""torchvision, timm and open_clip, for real. `make test-zoo` runs these."""

import pytest
import torch
import torchvision

import percore
from support.running import brief

# From the metadata of torchvision's weights: parameters, and billions of MACs.
PUBLISHED = {
    "resnet18": (11_689_512, 1.814),
    "resnet50": (25_557_032, 4.089),
    "vit_b_16": (86_567_656, 17.564),
    "mobilenet_v3_small": (2_542_856, 0.057),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_counts_match_the_published_ones_by_both_routes(name):
    module = torchvision.models.get_model(name).eval()
    for parameter in module.parameters():  # Or the exporter merges those that are equal.
        torch.nn.init.uniform_(parameter, 0, 0.01)
    # Unoptimised, because folding a batch norm into its convolution really removes parameters.
    torch.onnx.export(module, (torch.rand(1, 3, 224, 224),), "m.onnx", optimize=False)
    by_torch = percore.complexity(f"torchvision:{name}", random_weights=True)
    for counts in (by_torch, percore.complexity("m.onnx")):
        assert (counts.params, round(counts.macs / 1e9, 3)) == PUBLISHED[name]
    assert by_torch.uncovered_ops == []


@pytest.mark.parametrize(
    ("model", "random"),
    [("timm:resnet18.a1_in1k", False), ("torchvision:vit_b_32", True), ("open_clip:RN50", True)],
)
def test_a_named_model_runs_checked(model, random):
    result = brief(model, backend="torch,onnxruntime", random_weights=random)
    assert [(case.error, case.check.status) for case in result.cases] == [(None, "passed")] * 2


def test_siglip_is_the_vision_tower_at_384_pixels():
    [case] = brief("open_clip:ViT-SO400M-14-SigLIP-384/webli", random_weights=True).cases
    assert list(case.shapes.values()) == [[1, 3, 384, 384]]
    assert (round(case.complexity.params / 1e6), case.check.status) == (428, "passed")


@pytest.mark.parametrize(
    ("model", "hint"),
    [
        ("timm:resnet81", "resnet18"),
        ("torchvision:resnet", "resnet50"),
        ("open_clip:RN50/x", "'x'"),
    ],
)
def test_a_wrong_name_gets_the_nearest(model, hint):
    with pytest.raises(percore.UsageError, match=hint):
        brief(model, random_weights=True)
