import numpy as np
import pytest

import compare_tensors as ct
import resize_impl
from compare_tensors import readers


def test_compare_is_still_the_function_after_it_ran():
    assert [ct.compare([1.5], [1.5]).ok, ct.compare([1.5], [2.5]).ok] == [True, False]


def test_assert_close_takes_actual_first_and_shows_the_report():
    ct.assert_close(np.float32([1]), np.float32([2]), rtol=0.5)
    with pytest.raises(AssertionError, match="DIFFER: 1 of 1 value"):
        ct.assert_close(np.float32([2]), np.float32([1]), rtol=0.5)


def test_a_report_is_true_only_for_a_match():
    assert ct.compare([1], [1]) and not ct.compare([1], [2])


def test_a_misspelt_option_is_refused():
    with pytest.raises(ct.UsageError, match="did you mean 'atol'"):
        ct.compare([1], [1], atoll=1)


@pytest.mark.parametrize("shapes", [((3, 2), (4, 3, 2)), ((), (0,)), ((1,), ()), ((0, 3), (3, 0))])
def test_different_shapes_differ(shapes):
    (tensor,) = ct.compare(*map(np.ones, shapes)).to_dict()["tensors"]
    assert (tensor["verdict"], tensor["max_abs"]) == ("differ", None)


def test_the_same_nan_matches_and_is_reported():
    report = ct.compare([np.nan, -np.inf, 1.5], [np.nan, -np.inf, 1.5])
    assert report.ok and "1 NaN, 1 -inf" in str(report)


def test_a_file_that_shrinks_is_an_error(tmp_path):
    values = np.ones(1_000_000, "f4")
    np.save(tmp_path / "a", values)
    tensor = readers.open_side(tmp_path / "a.npy")
    (tmp_path / "a.npy").write_bytes(b"short")
    with pytest.raises(ct.ReadError, match="shrank"):
        ct.compare(values, tensor)


def test_saving_never_replaces_an_input(tmp_path):
    np.save(tmp_path / "a", [1.0])
    with pytest.raises(ct.UsageError, match="would replace"):
        ct.compare(tmp_path / "a.npy", [2.0]).save_errors(tmp_path / "a.npy")


class TestWindows:
    r = np.random.default_rng(0).standard_normal((2, 6, 4), "f4")
    mask = np.arange(6) < np.array([[6], [3]])
    c = np.where(mask[..., None], r, np.nan)

    def test_a_mask_leaves_out_padding(self):
        (tensor,) = ct.compare(self.r, self.c, mask=self.mask).to_dict()["tensors"]
        assert (tensor["verdict"], tensor["count"]) == ("match", 36)
        assert not ct.compare(self.r, self.c + 1, mask=self.mask).ok

    @pytest.mark.parametrize("window", [":,:3", "0", "...,:3,:", np.s_[:, :3], "-2"])
    def test_a_slice_leaves_out_padding(self, window):
        assert ct.compare(self.r, self.c, slice=window).ok

    def test_a_slice_evens_out_two_lengths(self):
        assert ct.compare(self.r[:, :3], self.c, slice=":,:3").ok
        assert not ct.compare(self.r, self.c, slice="1,:4").ok

    @pytest.mark.parametrize(
        ("mask", "words"),
        [(np.zeros((2, 6)), "nothing"), (np.full((2, 6), -1e4), "1 where"), (np.ones(5), "does not fit")],
    )
    def test_a_wrong_mask_is_refused(self, mask, words):
        with pytest.raises(ct.UsageError, match=words):
            ct.compare(self.r, self.c, mask=mask)

    def test_an_ambiguous_mask_is_refused(self):
        with pytest.raises(ct.UsageError, match="two ways"):
            ct.compare(np.eye(3), np.eye(3), mask=[1, 1, 0])

    def test_transpose(self, tmp_path):
        last = self.r.transpose(0, 2, 1)
        last.tofile(tmp_path / "c.raw")
        assert ct.compare(self.r, last, transpose="0,2,1").ok
        assert ct.compare(self.r, tmp_path / "c.raw", transpose=(0, 2, 1)).ok


def test_every_link_of_a_long_chain_of_causes_is_printed():
    photo = np.random.default_rng(0).integers(0, 256, (40, 50, 3), "u1")
    small = resize_impl.resize(photo.astype("f4"), sizes=[24, 24, 3], mode="linear")
    report = ct.compare(photo, (small[..., ::-1] / 255).transpose(2, 0, 1)[None])
    causes = [finding for finding in report.to_dict()["tensors"][0]["findings"] if finding["verified"]]
    assert len(causes) > 3 and all(cause["summary"] in str(report) for cause in causes)
