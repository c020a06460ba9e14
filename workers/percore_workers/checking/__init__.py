"""Checks a backend's outputs against a reference, since a fast wrong answer is not a result.

The reference is the source model on the CPU, in eager torch or unoptimised ONNX Runtime, on a few
rows of the batch. With `--reference`, inputs and outputs are matched by name, or else in order.
Outputs that vary from call to call are left out. Integers and texts are compared only in fp32 and
above, since rounding can flip an argmax. `compare.py` has the tolerances.

A mismatch is inconclusive where it says nothing about the runtime: the output is nearly zero, or a
tiny change in the inputs moves the reference by a good part of the error.
"""
