"""Which inputs decide a graph's work by their values."""

import pytest
from onnx import parser

from percore_workers.sources import onnx_graph

BRANCHES = "then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (e) { e = Neg(x) }"
COUNTED = "body = b (i, on, n, h) => (more, m, g) { m = Add(n, n) g = Relu(h) more = Less(%s, n) }"


@pytest.mark.parametrize(
    ("nodes", "deciding"),
    [
        ("s = Sigmoid(x) y = NonMaxSuppression(z, s)", "xz"),
        ("d = Exp(x) n = ReduceSum(d) y = Range(z, n, z)", "xz"),
        ("s = Shape(x) c = ConstantOfShape(s) y = NonZero(c)", ""),
        ("c = Greater(x, z) y = Where(c, x, z)", ""),
        ("i = ArgMax(x) y = Gather(z, i)", ""),
        (f"c = ReduceMax(z) y = If <{BRANCHES}> (c)", "z"),
        (f"c = Size(z) y = If <{BRANCHES}> (c)", ""),
        (f"c = Size(z) r = If <{BRANCHES}> (c) y = NonZero(r)", "x"),
        (f"s = Size(z) k, y = Loop <{COUNTED % 'm'}> (s, s, s, x)", ""),
        (f"s = Size(z) k, y = Loop <{COUNTED % 'g'}> (s, s, s, x)", "x"),
        ("y = ai.onnx.ml.TreeEnsembleRegressor(x)", "x"),
        ("y, p = ai.onnx.ml.TreeEnsembleClassifier(x)", "x"),
        ("k = Shape(z) y, i = TopK(x, k)", ""),
        ("e = Equal(x, z) n = Not(e) p = CumSum(n, n) y = Gather(z, p)", ""),
        ("s = local.Measure(x) y = Reshape(z, s)", ""),
    ],
)
def test_only_values_that_reach_a_size_or_a_branch_decide_the_work(nodes, deciding):
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17, "local": 1]> '
        f"g (float[N, 4] x, float[N, 4] z) => (y) {{ {nodes} }} "
        '<domain: "local", opset_import: ["": 17]> Measure (a) => (b) { b = Shape(a) }'
    )
    assert "".join(i.name for i in onnx_graph.inputs(model) if i.sets_work) == deciding
