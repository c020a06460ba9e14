"""A stand-in for the module that Triton's Python backend gives a model."""

import numpy as np

_TYPES = {
    "TYPE_BOOL": bool,
    "TYPE_FP32": np.float32,
    "TYPE_INT32": np.int32,
    "TYPE_INT64": np.int64,
}


class Tensor:
    def __init__(self, name, array):
        assert isinstance(name, str) and isinstance(array, np.ndarray)
        self._name, self._array = name, array

    def name(self):
        return self._name

    def as_numpy(self):
        return self._array


class TritonError:
    def __init__(self, message):
        assert isinstance(message, str)
        self.message = message


class InferenceResponse:
    def __init__(self, output_tensors, error=None):
        assert bool(output_tensors) != bool(error)
        self.output_tensors, self.error = output_tensors, error


def get_input_tensor_by_name(request, name):
    return next((tensor for tensor in request if tensor.name() == name), None)


def triton_string_to_numpy(data_type):
    return _TYPES[data_type]
