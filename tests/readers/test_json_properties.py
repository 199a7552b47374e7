"""Documents of any structure, which mutating bytes seldom reaches."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import compare_tensors as ct
from compare_tensors import readers
from compare_tensors.options import Options
from compare_tensors.readers import json_text
from compare_tensors.readers.json_array import Array
from compare_tensors.report import contents

KEYS = "shape dims data cpuData bytes values dtype type datatype name strides ort_tensor outputs inputs parameters"
KEYS += " binary_data_size dimensions lst polygraphy_class array weight_map error Bool 0 1"
WORDS = st.sampled_from(["", "1", "2x1", "F32", "float16", "int8", "bool", "complex64", "bf16", "NaN", '"]', "\ud800"])
LEAVES = st.none() | st.booleans() | st.integers(-1, 3) | st.integers() | st.floats() | WORDS
DOCUMENTS = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
)
SMALL = LEAVES | st.lists(LEAVES, max_size=2) | st.lists(st.integers(0, 2), max_size=2)
RECORDS = st.fixed_dictionaries(
    {"shape": SMALL, "data": SMALL, "datatype": WORDS, "dimensions": WORDS, "values": SMALL},
    optional={"strides": SMALL, "parameters": DOCUMENTS},
)


@settings(max_examples=200)
@given(DOCUMENTS | RECORDS | st.lists(RECORDS, max_size=2) | st.fixed_dictionaries({"outputs": st.tuples(RECORDS)}))
def test_any_document_is_read_or_refused_by_name(saved, document):
    path = saved(json.dumps(document), "a.json")
    try:
        found = contents.survey("a.json", readers.open_side(path), Options())
        assert all(entry.error.startswith(str(path.parent)) for entry in found.tensors if entry.error)
    except ct.ReadError as error:
        assert str(error).startswith(str(path))


@settings(max_examples=200)
@given(st.lists(st.recursive(st.integers(0, 9), lambda inner: st.lists(inner, max_size=2), max_leaves=4), max_size=3))
def test_lists_are_ragged_just_when_numpy_says_so(saved, lists):
    path = saved(json.dumps(lists), "a.json")
    try:
        expected = np.array(lists)
    except ValueError:
        with pytest.raises(ct.ReadError, match="ragged"):
            ct.load(path)
    else:
        np.testing.assert_array_equal(ct.load(path), expected, strict=True)


TRICKY = st.text('[]{}"\\,x', max_size=4).map("k{}".format)
TREES = st.recursive(
    st.lists(st.integers(0, 9), max_size=2) | st.just([[1], [2]]) | TRICKY | st.lists(TRICKY, min_size=1, max_size=2),
    lambda inner: st.dictionaries(TRICKY, inner, max_size=3) | st.tuples(inner, st.just({}), inner).map(list),
)


@settings(max_examples=200)
@given(st.dictionaries(TRICKY, TREES, max_size=3), st.sampled_from([2, 3, 7, 1 << 18]))
def test_arrays_are_found_whatever_the_strings_hold(monkeypatch, document, block):
    def parsed(value):
        if isinstance(value, Array):
            assert "{" not in repr(value) or value.is_words
            return json.loads(value.text[value.start : value.stop])
        if isinstance(value, list):
            assert {} in value
            return [parsed(item) for item in value]
        return {key: parsed(item) for key, item in value.items()} if isinstance(value, dict) else value

    monkeypatch.setattr(json_text, "BLOCK_BYTES", block)
    text = json.dumps(document).encode()
    found, end = json_text.parse_document(text + b'\0"[{ binary data')
    assert (parsed(found), end) == (document, len(text))
