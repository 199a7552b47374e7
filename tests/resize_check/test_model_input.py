"""An image against what a model was fed."""

import numpy as np
import pytest
from PIL import Image

from tests.resize_check import faulty

PHOTO = np.random.default_rng(2).integers(0, 256, (40, 50, 3), "u1")
SMALL = np.asarray(Image.fromarray(PHOTO).resize((24, 20), Image.Resampling.BILINEAR))
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
NORMALISED = "(resized / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]"


def save(y):
    Image.fromarray(PHOTO).save("in.png")
    np.save("out.npy", y.astype("f4"))


def nchw(image):
    return image.transpose(2, 0, 1)[None]


@pytest.mark.parametrize("y", [SMALL[None], nchw(SMALL), nchw(SMALL)[0]])
def test_the_layout_is_lined_up(check, y):
    save(y)
    text = check("in.png out.npy")
    assert "BILINEAR" in text and "read as [20, 24, 3]" in text


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (SMALL / 255, "output = resized / 255."),
        (nchw(SMALL / 255)[0], "output = resized / 255."),
        (SMALL[None] / 127.5 - 1, "(resized / 255 - 0.5) / 0.5"),
        (nchw((SMALL / 255 - MEAN) / STD), NORMALISED),
        (nchw((SMALL[..., ::-1] / 255 - MEAN) / STD), NORMALISED + ", with the channels reversed"),
    ],
)
def test_rescaled_values_are_named_with_their_resize_and_are_no_match(check, y, words):
    save(y)
    text = " ".join(check("in.png out.npy", code=1).split())
    assert "Image.Resampling.BILINEAR" in text and words in text


def test_floats_that_were_normalised_before_the_resize(check):
    save(faulty.linear(nchw((PHOTO / 255 - MEAN) / STD), {2: 20, 3: 24}, "align_corners"))
    report = check.json("in.png out.npy", code=1)
    assert not report["matches"] and "align_corners" in report["rescaled"]["resize"]["convention"]
    assert report["rescaled"]["gains"] == pytest.approx(1 / 255 / STD, rel=1e-4)
    assert report["rescaled"]["offsets"] == pytest.approx(-MEAN / STD, rel=1e-4)


def test_truncated_bytes_are_given_no_offset(check):
    save(np.floor(faulty.linear(nchw(PHOTO.astype("f8")), {2: 23, 3: 27})) / 255)
    assert not any(check.json("in.png out.npy", code=1).get("rescaled", {}).get("offsets", ()))


@pytest.mark.parametrize("y", [(SMALL / 255) ** 1.1, SMALL[::-1] / 255, SMALL / 255 + np.eye(20, 24)[..., None] / 50])
def test_nothing_is_named_unless_it_replays(check, y):
    save(nchw(y))
    assert "rescaled" not in check.json("in.png out.npy", code=1)


def test_a_crop_of_a_ramp_is_not_taken_for_rescaling(check):
    ramp = np.arange(3 * 20 * 24, dtype="f4").reshape(1, 3, 20, 24)
    np.save("in.npy", ramp)
    np.save("out.npy", faulty.linear(ramp[..., 5:15, 6:18], {2: 30, 3: 36}, "align_corners"))
    assert "rescaled" not in check.json("in.npy out.npy", code=1)


RGBA = np.dstack([PHOTO, PHOTO[::-1, :, 0]])


@pytest.mark.parametrize("laid_out", [lambda y: y, lambda y: y[None], nchw])
@pytest.mark.parametrize(("image", "order"), [(PHOTO, [2, 1, 0]), (RGBA, [2, 1, 0, 3])])
def test_the_headline_names_swapped_colours(check, image, order, laid_out):
    Image.fromarray(image).save("in.png")
    np.save("out.npy", laid_out(np.asarray(Image.fromarray(image).resize((24, 20), 2))[..., order]))
    headline = check("in.png out.npy", code=1).splitlines()[0]
    assert headline.startswith("DIFFER: the channels were reversed (RGB") and "a resize that is linear" in headline
    report = check.json("in.png out.npy", code=1)
    assert not report["matches"] and report["reordered"]["resize"]["matches"][0]["framework"] == "pillow"


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 1, 0, 3]])
@pytest.mark.parametrize("alpha", [RGBA[..., 3], np.full_like(PHOTO[..., 0], 255)])
def test_an_image_with_alpha_that_was_divided_by_255(check, alpha, order):
    image = Image.fromarray(np.dstack([PHOTO, alpha]))
    image.save("in.png")
    np.save("out.npy", nchw(np.asarray(image.resize((24, 20), 3))[..., order] / np.float32(255)))
    text = " ".join(check("in.png out.npy", code=1).split())
    assert "BICUBIC" in text and "output = resized / 255" in text and ("BGRA" in text) == (order[0] == 2)


@pytest.mark.parametrize(("rows", "place"), [((2, 2), "[2:22, :, :]"), ((0, 4), "[0:20, :, :]")])
@pytest.mark.parametrize("prepared", [lambda y: y, lambda y: nchw(y[..., ::-1] / 255)])
def test_a_letterbox_is_named_with_its_resize_and_is_no_match(check, prepared, rows, place):
    save(prepared(np.pad(SMALL, (rows, (0, 0), (0, 0)), constant_values=114)))
    text = check("in.png out.npy", code=1)
    assert "padding was added" in text and place in text and "Image.Resampling.BILINEAR" in text
    assert not check.json("in.png out.npy", code=1)["matches"]


def test_a_margin_around_something_else_is_no_letterbox(check):
    save(np.pad(SMALL[::-1], ((2, 2), (0, 0), (0, 0))))
    assert "padded" not in check.json("in.png out.npy", code=1)
