import numpy as np
import pytest
from PIL import Image

from parity.core.errors import Error
from parity.core.tensors import Spec
from parity.data import samples as inputs
from parity.data import shapes
from tests.support.harness import settings

IMAGE = Spec("image", (None, 8, 8, 3), np.dtype("float32"))
SIZE = Spec("size", (1, 2), np.dtype("int32"))
ROW = Spec("row", (None, 6), np.dtype("float32"))


@pytest.fixture
def samples(tmp_path):
    """Every sample of each input, stacked."""

    def draw(*specs, plan=inputs.judged, **keys):
        chosen = settings(tmp_path, **keys)
        return [np.array(one) for one in zip(*plan(shapes.settle_shapes(list(specs), chosen), chosen), strict=True)]

    return draw


def test_generated_data_is_seeded_in_range_and_varied(samples):
    (first,), (same,), (other,) = (samples(IMAGE, INPUT_RANGE="0,255", SEED=seed) for seed in (1, 1, 2))
    assert first.shape == (8, 1, 8, 8, 3) and first.dtype == np.float32
    assert np.array_equal(first, same) and not np.array_equal(first, other)
    assert 0 <= first.min() < 30 and 225 < first.max() <= 255 and len(np.unique(first, axis=0)) == 8


@pytest.mark.parametrize("shape", [(1, 64, 64, 3), (1, 3, 64, 64)])
def test_generated_images_survive_pooling_as_white_noise_does_not(samples, shape):
    (images,) = samples(Spec("image", shape, IMAGE.dtype))
    images = images[:, 0] if shape[-1] == 3 else images[:, 0].transpose(0, 2, 3, 1)
    assert images.reshape(8, 4, 16, 4, 16, 3).mean((2, 4)).std() > 0.5 * images.std()  # white noise: 0.06
    assert abs(images[..., 0] - images[..., 2]).mean() > 0.1


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64", "float16", "complex64"]
)
def test_every_dtype_varies(samples, dtype):
    (values,) = samples(Spec("x", (2, 3), np.dtype(dtype)))
    assert values.dtype == dtype and len(np.unique(values)) > 1


def test_one_range_is_for_the_signal_and_not_the_indices(samples):
    image, size = samples(IMAGE, SIZE, INPUT_RANGE="-5,-4")
    assert image.max() <= -4 and size.min() >= 0
    assert set(samples(IMAGE, SIZE, INPUT_RANGE=":7,8")[1].flat) == {7, 8}


@pytest.mark.parametrize("data", [":608,608", "size=608,608", "size=608"])
def test_literals_stay_fixed(samples, data):
    image, size = samples(IMAGE, SIZE, INPUT_DATA=data)
    assert size.dtype == np.int32 and size.tolist() == [[[608, 608]]] * 8 and image.std(0).min() > 0


@pytest.mark.parametrize(("shape", "count"), [((6,), 1), ((1, 6), 1), ((10, 6), 10), ((10, 1, 6), 10)])
@pytest.mark.parametrize("form", [lambda x: x, lambda x: np.asfortranarray(x), lambda x: x.astype(">f4")])
def test_npy_is_one_sample_or_a_stack(samples, tmp_path, shape, count, form):
    np.save(tmp_path / "x.npy", form(np.arange(6.0 * count).reshape(shape)))
    (rows,) = samples(ROW, INPUT_DATA="x.npy")
    assert len(rows) == max(count, 8) and rows[:count].ravel().tolist() == list(range(6 * count))
    assert len(np.unique(rows, axis=0)) == len(rows) and rows.min() >= 0 and rows.max() < 6 * count


@pytest.mark.parametrize("data", ["my é[1]", "my é[[]1]/*"])
def test_a_folder_or_pattern_of_mixed_files(samples, tmp_path, data):
    (folder := tmp_path / "my é[1]").mkdir()
    np.full(6, 1, np.float32).tofile(folder / "a.raw")
    (folder / "b.txt").write_text("2 2 2 2 2 2\n3 3 3 3 3 3\n")
    (folder / ".DS_Store").write_text("junk")
    (folder / "Thumbs.db").write_text("junk")
    assert samples(ROW, INPUT_DATA=data, SAMPLES=3)[0][:, 0, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.png", "RGB"),
        ("a.PNG", "RGBA"),
        ("a.jpg", "RGB"),
        ("a.jfif", "CMYK"),
        ("a.bmp", "RGB"),
        ("a.bmp", "P"),
        ("a.gif", "P"),
        ("a.webp", "RGB"),
        ("a.tiff", "RGB"),
    ],
)
def test_pictures_are_resized_and_normalised(samples, tmp_path, name, mode):
    exactly = {"quality": 100} if ".j" in name else {"lossless": True}
    Image.new("RGB", (12, 20), (255, 51, 0)).convert(mode).save(tmp_path / name, **exactly)

    def first(spec, **keys):
        return samples(spec, INPUT_DATA=name, **keys)[0][0, 0]

    np.testing.assert_allclose(first(IMAGE)[3, 3], [1, -0.6, -1], atol=0.02)
    np.testing.assert_allclose(first(IMAGE, INPUT_RANGE="0,255")[3, 3], [255, 51, 0], atol=2)
    np.testing.assert_allclose(first(Spec("x", IMAGE.shape, np.dtype("uint8")))[3, 3], [255, 51, 0], atol=2)
    planar = first(Spec("x", (1, 3, 8, 6), IMAGE.dtype), IMAGE_MEAN="0.5,0.1,0.2", IMAGE_STD="0.25,0.5,0.4")
    np.testing.assert_allclose(planar[:, 3, 3], [2, 0.2, -0.5], atol=0.03)
    np.testing.assert_allclose(first(Spec("x", (1, 8, 8, 1), IMAGE.dtype), INPUT_RANGE="0,1")[3, 3], 0.416, atol=0.01)
    assert first(Spec("x", (None, None, None, 3), IMAGE.dtype)).shape == (20, 12, 3)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("x.raw", lambda file: file.write_bytes(bytes(771)), "771 bytes.*takes 768"),
        ("x.raw", lambda file: np.zeros(192).tofile(file), "1536 bytes"),
        ("x.npy", lambda file: np.save(file, np.zeros((1, 3, 8, 8))), r"shape \[1, 3, 8, 8\]"),
        ("x.npy", lambda file: np.save(file, np.array([{}]), allow_pickle=True), "not a whole .npy of numbers"),
        ("x.npy", lambda file: file.write_bytes(b"\x93NUMPY\x01"), "not a whole .npy"),
        ("x.txt", lambda file: file.write_text("1.0 " * 191), "191 numbers"),
        ("x.png", lambda file: file.write_bytes(b"\x89PNG\r\n\x1a\n123"), "not a whole picture"),
    ],
)
def test_bad_files(samples, tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(Error, match=message):
        samples(IMAGE, INPUT_DATA=name)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"INPUT_SHAPE": "1,9,8,3"}, r"image takes \[\?,8,8,3\]"),
        ({"INPUT_SHAPE": "1,8,8,3:1,2:1"}, "3 values"),
        ({"INPUT_DATA": ":1,2,3"}, "3 numbers"),
        ({"INPUT_DATA": ":1.5"}, "int32 cannot hold"),
        ({"INPUT_DATA": "sise=1"}, "names sise"),
    ],
)
def test_bad_settings(samples, keys, message):
    with pytest.raises(Error, match=message):
        samples(IMAGE, SIZE, **keys)


@pytest.mark.parametrize(
    "keys", [{}, {"INPUT_DATA": "many.npy"}, {"INPUT_DATA": "few.npy", "CALIBRATION_DATA": "many.npy"}]
)
def test_int8_is_calibrated_on_other_samples_than_are_judged(samples, tmp_path, keys):
    np.save(tmp_path / "many.npy", np.random.default_rng(0).random((20, 6)))
    np.save(tmp_path / "few.npy", np.random.default_rng(1).random((2, 6)))
    (judged,), (calibrated,) = (
        samples(ROW, plan=plan, PRECISION="int8", **keys) for plan in (inputs.judged, inputs.calibration)
    )
    assert len(judged) >= 8 and len(calibrated) >= 10
    assert not {row.tobytes() for row in judged} & {row.tobytes() for row in calibrated}


def test_a_photo_is_turned_as_its_exif_data_says(samples, tmp_path):
    pixels, exif = np.arange(72, dtype=np.uint8).reshape(4, 6, 3), Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    (fed,) = samples(Spec("x", (1, None, None, 3), np.dtype("uint8")), INPUT_DATA="a.png")
    assert np.array_equal(fed[0, 0], np.rot90(pixels, -1))


def test_sixteen_bit_grey_is_not_clipped(samples, tmp_path):
    Image.fromarray(np.full((8, 8), 0x4000, np.uint16)).save(tmp_path / "a.png")
    np.testing.assert_allclose(samples(IMAGE, INPUT_DATA="a.png", INPUT_RANGE="0,1")[0][0], 0.25, atol=1e-3)


@pytest.mark.parametrize("data", ["data", "data/*"])
def test_sub_folders_are_read(samples, tmp_path, data):
    for value, name in enumerate(["data/a/x.npy", "data/b/deep/x.npy", "data/c.npy", "data/b/.cache/x.npy"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / name, np.full(6, value))
    assert samples(ROW, INPUT_DATA=data, SAMPLES=2)[0][:, 0, 0].tolist() == [0, 1, 2]
