"""Small models that treat padding in each of the ways that real ones do."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

_IDS = "int64[batch,length] input_ids"
_MASKED = f"{_IDS}, int64[batch,length] attention_mask"
_WEIGH = "e = Gather(table, input_ids) m = Cast<to=1>({}) m3 = Unsqueeze(m, two) kept = Mul(e, m3) "
_MEAN = (
    "total = ReduceSum<keepdims=0>(kept, one) count = ReduceSum<keepdims=0>(m3, one) "
    "least = Max(count, tiny) y = Div(total, least)"
)
_POSITIONS = (
    "e = Gather(table, input_ids) ones = Cast<to=7>(attention_mask) at = CumSum(ones, axis) "
    "p = Gather(positions, at) y = Add(e, p)"
)
_SLICED = (
    "e = Gather(table, input_ids) n = Shape<start=1>(input_ids) p = Slice(positions, zero, n) "
    "y = Add(e, p)"
)
_SAMPLES = "float[batch,length] x"
MODELS = {
    "mean": (_MASKED, _WEIGH.format("attention_mask") + _MEAN),
    "last token": (
        _MASKED,
        _WEIGH.format("attention_mask")
        + "past = CumSum(kept, axis) h = Add(past, e) y = Gather<axis=1>(h, last)",
    ),
    "inverted mask": (
        f"{_IDS}, bool[batch,length] mask",
        "real = Not(mask) " + _WEIGH.format("real") + _MEAN,
    ),
    "additive mask": (
        f"{_IDS}, float[batch,length] mask",
        "weight = Exp(mask) " + _WEIGH.format("weight") + _MEAN,
    ),
    "pad id": (
        _IDS,
        "pad = Equal(input_ids, seven) real = Not(pad) " + _WEIGH.format("real") + _MEAN,
    ),
    "masked maximum": (_MASKED, _WEIGH.format("attention_mask") + "y = ReduceMax<axes=[1]>(kept)"),
    "ignored mask": (_MASKED, "e = Gather(table, input_ids) y = ReduceMean<axes=[1]>(e)"),
    "each token": (_MASKED, _POSITIONS),
    "sliced positions": (_IDS, _SLICED),
    "audio": (_SAMPLES, "y = ReduceMean<axes=[1]>(x)"),
    "loudest": (_SAMPLES, "y = ReduceMax<axes=[1]>(x)"),
    "strided": (_SAMPLES, "y = Slice(x, zero, far, one, two)"),
    "normalised over the batch": (_SAMPLES, "mean = ReduceMean<axes=[0]>(x) y = Sub(x, mean)"),
    "scaled by the batch's peak": (_SAMPLES, "a = Abs(x) peak = ReduceMax(a) y = Div(x, peak)"),
    "shifted ids": (_IDS, "shifted = Add(input_ids, seven) y = Gather(table, shifted)"),
    "pairs": (
        f"{_SAMPLES}, float[batch,length] mask",
        "m = Mul(x, mask) m3 = Unsqueeze(m, one) p = MaxPool<kernel_shape=[2],strides=[2]>(m3) "
        "a = Abs(p) y = ReduceSum(a, two)",
    ),
    "detector": (_SAMPLES, "high = Greater(x, tiny) y = NonZero(high)"),
}
LIMIT = 40  # Only two of the models have positions, and take no more than this.


def build(name, length="length", path="model.onnx"):
    inputs, body = MODELS[name]
    text = f"test ({inputs.replace('length', str(length))}) => (y) {{ {body} }}"
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    random = np.random.default_rng(0)
    table = random.normal(size=(50, 6)).astype(np.float32)
    table[0] = 0  # As with torch's padding_idx, which hides a wrong reading of a mask from a sum.
    rows = LIMIT + (name == "each token")
    constants = {
        "table": table,
        "positions": random.normal(size=(rows, 6)).astype(np.float32),
        "tiny": np.float32(1e-9),
        **{"zero": [0], "one": [1], "two": [2], "far": [10**9], "axis": 1, "last": -1, "seven": 7},
    }
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(constants[n]), n) for n in used & set(constants)
    )
    onnx.save(model, path)
    return path


def item(name, length, seed=0):
    """Return a request of one item, with a mask that hides nothing."""
    random, inputs = np.random.default_rng(seed), MODELS[name][0]
    if inputs == _SAMPLES:
        return {"x": random.normal(size=(1, length)).astype(np.float32)}
    feed = {"input_ids": random.integers(8, 50, (1, length))}
    if inputs == _MASKED:
        feed["attention_mask"] = np.ones((1, length), np.int64)
    elif inputs != _IDS:
        feed["mask"] = np.zeros((1, length), bool if "bool" in inputs else np.float32)
    return feed


def alone(feed, path="model.onnx"):
    return onnxruntime.InferenceSession(path).run(None, feed)[0]
