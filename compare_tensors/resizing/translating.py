"""`translate`: the call in another framework that gives the same values, or else the closest."""

import numpy as np

import resize_impl as ri
from compare_tensors.core.tensor import Shape
from compare_tensors.core.wording import bracketed, number
from compare_tensors.results import Comparison
from compare_tensors.results.resize import ResizeResult, Table
from resize_impl.frameworks.framework import Kwargs


def translate(shape: Shape, dtype: np.dtype, framework: str, kwargs: Kwargs, target: str) -> Comparison:
    found = ri.translate(framework, shape, target, dtype=dtype, **kwargs)
    subject = f"{dtype} {bracketed(shape)}"
    if found.exact:
        headline = found.code
        title = f"It gives the same values on {subject} (largest difference on probes: {number(found.max_abs, 2)}) as"
        tables = [Table(title, (), ((found.source_code,),))]
    else:
        headline = f"no {found.framework} call gives the same values on {subject}"
        rows = (
            ("Closest", found.code),
            ("Error", f"up to {number(found.max_abs, 2)} on probes"),
            ("Reason", found.reason),
        )
        tables = [Table(f"For {found.source_code}", (), rows)]
    call = {"framework": found.framework, "kwargs": found.kwargs, "max_abs": found.max_abs, "code": found.code}
    replays_as_given = found.exact and found.input_shape == shape
    data = {"translation": found.to_dict(), "matches": [call] if replays_as_given else []}
    resize = ResizeResult(headline, tables=tuple(tables), data=data, verdict="match" if found.exact else "differ")
    return Comparison(notes=found.notes, resize=resize)
