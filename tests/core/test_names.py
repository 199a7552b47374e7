"""Long names are cut where they agree."""

import re

from hypothesis import given
from hypothesis import strategies as st

from compare_tensors.core.wording import cut_apart, listed, shortened

NORMS = [f"/bert/encoder/layer.{layer}/attention/output/LayerNorm/LayerNormalization" for layer in (2, 3)]
PARTS = st.sampled_from(["encoder/", "layer.1/", "layer.2/", "attention.", "LayerNormalization_", "x" * 70, "\n"])


def test_layers_keep_their_numbers():
    for width in (16, 30, 48, 60):
        assert [re.findall(r"layer\.\d", cut) for cut in cut_apart(NORMS, width).values()] == [["layer.2"], ["layer.3"]]
        assert max(map(len, cut_apart(NORMS, width).values())) <= width
        assert "layer.3" in listed(NORMS[1:], width=width)
        assert "layer.3" in shortened(NORMS[1], width)


def test_a_name_without_separators_is_cut_too():
    cuts = cut_apart(["a" * 200 + letter + "a" * 200 for letter in "XY"], 40).values()
    assert [(len(cut) <= 40, cut.strip(".a")) for cut in cuts] == [(True, "X"), (True, "Y")]


@given(st.lists(st.lists(PARTS, max_size=9).map("".join), max_size=12), st.integers(12, 70))
def test_no_two_read_the_same_and_each_is_made_of_its_own_pieces(names, width):
    cuts = cut_apart(names, width)
    assert len(set(cuts.values())) == len(set(names))
    for name, cut in cuts.items():
        assert cut == name or len(cut) <= width < len(name)
        letters = iter(name)
        assert all(letter in letters for letter in cut.replace(".", ""))
