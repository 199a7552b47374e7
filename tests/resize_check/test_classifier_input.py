from compare_tensors.resizing import judging
from tests.diagnose.test_together import PHOTO, normalised, shrunk


def test_a_resize_to_the_shorter_side_is_found_through_a_crop_and_a_normalisation():
    steps = judging.preprocessing(PHOTO, normalised(shrunk(PHOTO, 53, 40)[:, 6:46]))
    assert [step.shape for step in steps if step.cause == "resized"] == [(40, 53, 3)]
    assert not judging.preprocessing(PHOTO, normalised(PHOTO[::-1, :60]) ** 2)
