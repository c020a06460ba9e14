"""Parameters, MACs and FLOPs, by the torch route and the ONNX route."""

import pytest
import torch
from torch import nn

import percore
from percore_workers.inputs.request import Request
from percore_workers.sources import source_for
from support import graphs


def by_onnx(path, **request):
    return percore.Complexity(**source_for(path).prepare(Request(**request), ".").complexity)


def figures(counts):
    return counts.params, counts.macs, counts.flops, counts.uncovered_ops


class Attention(nn.Module):
    def forward(self, q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.first(x))


def randomised(module):
    """Or the exporter merges parameters that happen to be equal."""
    for parameter in module.parameters():
        nn.init.uniform_(parameter, 0.5, 1)
    return module.eval()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("module", "shape", "expected"),
    [
        (nn.Linear(4, 3), (2, 4), (15, 24, 54)),
        (nn.Linear(4, 3), (2, 5, 4), (15, 120, 270)),
        (Tied(), (1, 4), (16, 32, 64)),
        (nn.Conv2d(4, 6, 3, groups=2), (1, 4, 5, 5), (114, 54 * 18, 54 * 37)),
        (nn.ConvTranspose2d(2, 3, 2, 2), (1, 2, 4, 4), (27, 32 * 12, 768 + 192)),
        (nn.Softmax(-1), (3, 10), (0, 0, 3 * 39)),
        (nn.LayerNorm(10), (3, 10), (20, 0, 3 * 52 + 60)),
        (nn.BatchNorm2d(2), (1, 2, 3, 3), (4, 0, 36)),
        (nn.Sequential(nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()), (1, 2, 4, 4), (0, 0, 0)),
        (nn.Sequential(nn.Tanh(), nn.AvgPool2d(2)), (1, 2, 4, 4), (0, 0, 64)),
    ],
)
def test_both_routes_give_the_formula(module, shape, expected):
    x = torch.rand(shape)
    assert figures(percore.complexity(randomised(module), x)) == (*expected, [])
    torch.onnx.export(module, (x,), "m.onnx", dynamo=False, do_constant_folding=False)
    assert figures(by_onnx("m.onnx")) == (*expected, [])


@pytest.mark.filterwarnings("ignore")
def test_attention_is_counted_on_the_cpu():
    args = tuple(torch.rand(3, 1, 12, 64, 64))
    assert percore.complexity(Attention(), args).macs == 6_291_456
    torch.onnx.export(Attention(), args, "m.onnx", dynamo=False)
    assert by_onnx("m.onnx").macs == 6_291_456


def test_fused_kernels_hide_nothing_and_the_module_is_left_as_it_was():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    counts = percore.complexity(layer, (torch.rand(1, 5, 8),))
    assert (counts.macs, counts.uncovered_ops) == (5 * (4 * 64 + 2 * 128) + 2 * 25 * 8, [])
    assert layer.training and torch.backends.mha.get_fastpath_enabled()
    assert percore.complexity(nn.LSTM(3, 4), torch.rand(5, 2, 3)).macs == 10 * 16 * 7


def test_inference_mode_hides_nothing_and_frozen_weights_are_unknown():
    module, x = nn.Linear(4, 3).eval(), torch.rand(2, 4)
    with torch.inference_mode():
        assert figures(percore.complexity(module, x)) == (15, 24, 54, [])
    assert percore.complexity(torch.jit.freeze(torch.jit.script(module)), x).params is None
    with pytest.raises(percore.UsageError, match="takes no batch"):
        percore.complexity(module, x, batch=8)


def test_an_operator_without_a_formula_is_listed():
    counts = percore.complexity(nn.Upsample(scale_factor=2, mode="bicubic"), torch.rand(1, 1, 2, 2))
    assert counts.uncovered_ops == ["aten.upsample_bicubic2d"]
    path = graphs.save("m.onnx", [("Atan", "x", "y", {})], {"x": [1, 4]})
    assert by_onnx(path).uncovered_ops == ["Atan"]


def test_a_large_batch_is_counted_from_small_ones():
    nodes = [("Transpose", "x", "t", {}), ("MatMul", "x t", "y", {})]
    assert by_onnx(graphs.save("m.onnx", nodes, {"x": ["batch", 3]}), batch=512).macs == 512**2 * 3
    assert by_onnx(graphs.linear(save_as_external_data=True), batch=512).macs == 512 * 64 * 64


@pytest.mark.parametrize("form", ["dynamic", "qdq", "operators"])
def test_a_quantised_product_counts_as_integer_operations(form):
    counts = by_onnx(graphs.dense(quantised=form), batch=8)
    assert (counts.params, counts.macs, counts.integer_ops) == (64 * 32, 8 * 64 * 32, 16 * 64 * 32)
    assert counts.flops < 1000 and not counts.uncovered_ops


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_torch_layer_counts_as_integer_operations():
    module = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3)))
    counts = percore.complexity(module, torch.rand(2, 4))
    assert (counts.params, counts.macs, counts.integer_ops, counts.flops) == (None, 24, 54, 0)
