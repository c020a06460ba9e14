"""Counts parameters, MACs and FLOPs.

`Linear(4, 3)` on a batch of 2 has 15 parameters, 24 MACs and 54 FLOPs: two for each MAC, and six
for the bias. What many tables call FLOPs, torchvision's among them, are MACs.

The counts come from watching one unoptimised call, so they are the same for every runtime. An
operator with no formula adds nothing, and is listed in `uncovered_ops`. A mix of sizes is not
counted, since its calls differ.

These operations have MACs, each of which is two FLOPs:

    Matrix product            outputs x inner size
    Convolution               outputs x input channels per group x kernel size
    Transposed convolution    inputs x output channels per group x kernel size
    Attention                 its two products, with no reduction for a causal mask

These have only FLOPs:

    Bias, elementwise arithmetic, GELU, tanh, sigmoid    1 per element
    Attention's scale and mask                           1 per score, each
    Softmax over K elements                              4K - 1
    LayerNorm or GroupNorm over K elements               5K + 2, and K each for weight and bias
    BatchNorm                                            2 per element
    Sum of K elements                                    K - 1
    Mean or average pool of K elements                   K
    ReLU, clipping, max pooling, comparisons, copies     0

A quantised product has the same formula, but counts as `integer_ops` and not as FLOPs.

Shared parameters count once, and BatchNorm's running statistics are not parameters. An ONNX file is
counted as exported. It has fewer parameters than its source if the exporter folded BatchNorm or
merged equal tensors, and more if it stored a mask as a constant.
"""
