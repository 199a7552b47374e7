"""`run` and `shape`: one framework's call, with pixels or without."""

import resize_impl as ri
from compare_tensors.core.files import check_outputs
from compare_tensors.core.tensor import Shape
from compare_tensors.core.wording import bracketed
from compare_tensors.resizing import storing
from compare_tensors.resizing.sides import TensorFile, values_of
from compare_tensors.results import Comparison
from compare_tensors.results.resize import ResizeResult
from resize_impl.frameworks import find_framework
from resize_impl.frameworks.framework import Kwargs


def shape(input_shape: Shape, framework: str, kwargs: Kwargs) -> Comparison:
    output_shape = ri.output_shape(framework, input_shape, **kwargs)
    data = _call(framework, kwargs) | {"input_shape": input_shape, "output_shape": output_shape}
    return Comparison(resize=ResizeResult(bracketed(output_shape), data=data, judges=False))


def run(source: TensorFile, output: str, framework: str, kwargs: Kwargs) -> Comparison:
    call = _call(framework, kwargs)
    storing.check_suffix(output)
    check_outputs([output], [source.path])
    tensor = source.open()
    x = values_of(tensor)
    y = ri.emulate(framework, x, **kwargs)
    storing.save(output, y)
    data = call | {"input_shape": x.shape, "output_shape": y.shape, "dtype": y.dtype.name, "output": output}
    headline = f"Wrote {output}: {y.dtype} {bracketed(y.shape)}, as {call['code']} gives"
    notes = [f"{source.path}: {note}" for note in tensor.origin.notes]
    if not tensor.origin.typed and x.dtype != "float32":
        notes.append(f"{source.path} records no type, and was read as {x.dtype}; --dtype states one.")
    if output.lower().endswith(".bin") and y.dtype != "float32":
        notes.append("rten's format stores the values as float32.")
    return Comparison(notes=tuple(notes), resize=ResizeResult(headline, data=data, judges=False))


def _call(framework: str, kwargs: Kwargs) -> Kwargs:
    row = find_framework(framework)
    return {"framework": row.name, "kwargs": dict(kwargs), "code": row.spell(kwargs)}
