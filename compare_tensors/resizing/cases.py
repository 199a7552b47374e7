"""`cases`: the conformance suite as a folder in ONNX's backend-test layout, and reading its list back."""

import json
import os
import re
from pathlib import Path

import numpy as np

import resize_impl as ri
from compare_tensors.core.errors import ReadError, UsageError
from compare_tensors.core.files import atomic, check_outputs
from compare_tensors.core.wording import listed
from compare_tensors.readers.streams import content
from compare_tensors.resizing import node, suite
from compare_tensors.resizing.storing import WRITERS
from compare_tensors.results import Comparison
from compare_tensors.results.resize import ResizeResult
from resize_impl.frameworks.framework import Kwargs

MANIFEST = "cases.json"
DATA_SET = "test_data_set_0"
EXPECTED = "output_0.pb"
_README = """\
Conformance cases for ONNX Resize. Each folder holds:

  model.onnx                    one Resize node; its inputs are {inputs}
  test_data_set_0/input_N.pb    the model's inputs, in order
  test_data_set_0/output_0.pb   the output that the specification gives
  input_N.bin                   the same inputs for rten: u32 rank, a u32 an axis, float32 values
  input_N.json                  and as {{"shape": [...], "data": [...]}}
  node.json                     the node's attributes, operands and shapes, for reading

Run each model, and save its output in its folder as actual.npy, actual.bin, actual.json,
actual.pb or any other format that compare-tensors reads. Then:

  resize-check grade FOLDER
"""


def write_cases(folder: str, constant: bool = False, disputed: bool = False) -> Comparison:
    """Into a new or empty folder."""
    cases = suite.cases(disputed)
    names = [*(case.name for case in cases), "README.txt", MANIFEST]
    check_outputs([folder], [])
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise UsageError(f"{folder}: is a file, and the cases need a folder; choose another path")
    if os.path.isdir(folder) and (own := sorted(os.listdir(folder))):
        raise UsageError(
            f"{folder}: already holds {listed(own, 2)}, and nothing is replaced; name a new or empty folder"
        )
    inputs = "X alone" if constant else "X, then roi, scales or sizes where the case has them"
    # Staged inside a folder that exists, which may be the one that the user's shell is in.
    is_new = not os.path.isdir(folder)
    with atomic(folder if is_new else Path(folder, ".cases")) as staging:
        staging.mkdir()
        for case in cases:
            _write_case(staging / case.name, case, constant)
        (staging / "README.txt").write_text(_README.format(inputs=inputs), encoding="utf-8")
        (staging / MANIFEST).write_text(json.dumps({"cases": {c.name: c.call for c in cases}}), encoding="utf-8")
    if not is_new:
        for name in names:
            Path(folder, ".cases", name).rename(Path(folder, name))
        Path(folder, ".cases").rmdir()
    headline = f"Wrote {len(cases)} cases to {folder}"
    notes = ("Run each model.onnx, save its output beside it as actual.npy (or any format), then run `grade`.",)
    data = {"folder": folder, "constant": constant, "cases": [case.name for case in cases]}
    return Comparison(notes=notes, resize=ResizeResult(headline, data=data, judges=False))


def read_manifest(folder: str) -> dict[str, Kwargs]:
    """Each case's name and call."""
    path = Path(folder, MANIFEST)
    try:
        calls = json.loads(content(path))["cases"]
        if calls and all(re.fullmatch(r"\w+", name) and isinstance(call, dict) for name, call in calls.items()):
            return calls
    except (FileNotFoundError, NotADirectoryError):
        raise ReadError(
            f"{folder}: has no {MANIFEST}, so it is no suite; write one with `resize-check cases`"
        ) from None
    except OSError as error:
        raise ReadError(f"{path}: {error.strerror or error}") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise ReadError(f"{path}: is damaged; write the suite again with `resize-check cases`")


def _write_case(folder: Path, case: suite.SuiteCase, constant: bool) -> None:
    x = case.input()
    y = ri.resize(x, **case.call)
    model, inputs = node.build_model(x, case.call, constant, y.shape), node.inputs_of(x, case.call)
    (folder / DATA_SET).mkdir(parents=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for at, name in enumerate(value.name for value in model.graph.input):
        WRITERS[".pb"](folder / DATA_SET / f"input_{at}.pb", inputs[name], name)
        for suffix in (".bin", ".json"):
            WRITERS[suffix](folder / f"input_{at}{suffix}", inputs[name])
    WRITERS[".pb"](folder / DATA_SET / EXPECTED, y, "Y")
    facts = {"opset": node.OPSET, **case.call, "inputs": [value.name for value in model.graph.input]}
    facts |= {"dtype": np.dtype(case.dtype).name, "input_shape": x.shape, "output_shape": y.shape}
    (folder / "node.json").write_text(json.dumps(facts) + "\n", encoding="utf-8")
