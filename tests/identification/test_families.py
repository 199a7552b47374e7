"""The filter may let a wrong call through, but never drop a right one."""

from hypothesis import assume, given, settings
from hypothesis import strategies as st

import resize_impl as ri
from resize_impl.identification.catalogue import CallRequest, candidates
from resize_impl.identification.families import FamilyFilter
from resize_impl.identification.layouts import AxisView
from resize_impl.identification.pair import readings
from tests.identification.by_hand import noise, resized


@settings(max_examples=40)
@given(
    framework=st.sampled_from(list(ri.FRAMEWORKS)),
    lengths=st.tuples(*[st.integers(2, 40)] * 4),
    dtype=st.sampled_from(["float32", "uint8"]),
    is_harsh=st.booleans(),
    data=st.data(),
)
def test_a_call_passes_on_its_own_output(framework, lengths, dtype, is_harsh, data):
    def laid_out(plane):
        if framework in ("opencv", "pillow"):
            return (*plane, 3)
        return (1, *plane, 3) if framework.startswith("tensorflow") else (1, 3, *plane)

    request, values = CallRequest(laid_out(lengths[:2]), laid_out(lengths[2:])), noise(*laid_out(lengths[:2]))
    x = (255 * (values.round() if is_harsh else values)).astype(dtype)
    calls = list(candidates(framework, request, x.dtype, AxisView.as_given(x.ndim)))
    assume(calls)
    call = data.draw(st.sampled_from(calls))
    families = FamilyFilter.for_request(readings(x, call.replay(x))[0], request)
    assert families.admits_plan(call.plan)
    assert call.kwargs in [each.kwargs for each in candidates(framework, request, x.dtype, call.view, families.admits)]


def test_other_kernels_and_grids_are_ruled_out():
    x = noise(1, 2, 40, 50)
    y = resized(x, {2: 17, 3: 23}, "asymmetric")
    families = FamilyFilter.for_request(readings(x, y)[0], CallRequest(x.shape, y.shape))
    assert families.admits(ri.Convention("linear", "asymmetric"))
    assert not families.admits(ri.Convention("linear", "half_pixel"))
    assert not families.admits(ri.Convention("linear", "asymmetric", antialias=True))
    assert not families.admits(ri.Convention("cubic", "asymmetric"))
    assert not families.admits(ri.Convention("nearest", "asymmetric"))
