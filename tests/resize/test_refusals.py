import re

import numpy as np
import pytest

import resize_impl as ri

X = np.zeros((1, 1, 4, 4), np.float32)


@pytest.mark.parametrize(
    ("framework", "x", "call", "message"),
    [
        ("pytorch", X, {"size": 2}, "framework 'pytorch'. Did you mean 'torch'?"),
        ("torch", X, {"sizes": 2}, "argument 'sizes'. Did you mean 'size'?"),
        ("onnx", X, {"sizes": X.shape, "coordinate_transformation_mode": "half_pixl"}, "Did you mean 'half_pixel'?"),
        ("torch", X, {"scale_factor": 0}, "positive and finite, not 0.0"),
        ("torch", X, {"scale_factor": -2}, "not -2.0"),
        ("onnx", X, {"scales": [1, 1, np.nan, 1]}, "not nan"),
        ("opencv", X[0, 0], {"fx": np.inf, "fy": 1}, "not inf"),
        ("onnx", X, {}, "either scales or sizes."),
        ("onnx", X, {"scales": [1] * 4, "sizes": X.shape}, "not both"),
        ("onnx", X, {"scales": [2, 2]}, "needs 4 values"),
        ("onnx", X, {"scales": [2], "axes": [4]}, "rank 4"),
        ("onnx", X, {"scales": [2, 2], "axes": [3, -1]}, "twice"),
        ("torch", X, {"size": 2, "mode": "trilinear"}, "takes rank 5"),
        ("torch", X, {"size": 2.5}, "whole numbers, not 2.5"),
        ("torch", X, {"size": "8"}, "numbers, not '8'"),
        ("torch", X, {"scale_factor": 0.1}, "from 4 to 0"),
        ("torch", X, {"size": 10**8}, "ask for a smaller size"),
        ("torch", X[:, :, :0], {"size": 2}, "is empty"),
        ("torch", X.astype(complex), {"size": 2}, "complex128"),
        ("torch", [[1], [2, 3]], {"size": 2}, "not an array"),
        ("pillow", X[0, 0], {}, "size is missing"),
    ],
)
def test_the_message_names_the_cause(framework, x, call, message):
    with pytest.raises(ri.ResizeError, match=re.escape(message)):
        ri.emulate(framework, x, **call)


def test_a_gradient_of_the_wrong_shape():
    with pytest.raises(ri.ResizeError, match=re.escape("needs [1, 1, 8, 8]")):
        ri.emulate_grad("torch", X, X.shape, size=8)
