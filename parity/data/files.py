"""One input's samples from one of the user's files: .npy, text, a picture or raw bytes."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from parity.core import tensors
from parity.core.errors import Error, gist
from parity.core.keys import MAX_SAMPLES, Config
from parity.core.tensors import Array, Spec, Tensor
from parity.data import generate, mnn_variables, text

# What Pillow reads, but for suffixes that people also give to raw tensors, such as .rgb and .bw.
PICTURES: tuple[str, ...] = (
    ".png",
    ".apng",
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".mpo",
    ".jp2",
    ".j2k",
    ".webp",
    ".avif",
    ".bmp",
    ".dib",
)
PICTURES += (".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".pcx", ".ico", ".qoi", ".psd")
ARRAYS = (".npy", ".mnn")
UNREAD = (".npz", ".heic", ".wav", ".json", ".xlsx", ".pkl")


def decode(file: Path) -> Array:
    """Height x width x RGB, 0..255, turned as its EXIF data says."""
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as problem:
        raise Error(f"{file} is not a whole picture ({gist(problem)}); save it again as PNG or JPEG.") from None
    if image.mode == "F":
        raise Error(f"{file} holds floats, which have no range of pixels; save it as .npy.")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip at 255
        return np.dstack([np.asarray(image) / 257] * 3)
    return np.asarray(image.convert("RGB"))


def picture(file: Path, spec: Spec, span: tuple[float, float], config: Config) -> Array:
    import tensorflow as tf

    shape = (*spec.shape, 1) if len(spec.shape) == 2 else spec.shape
    axis = generate.channel_axis(shape)
    if axis is None:
        raise Error(f"{file} is a picture, but {spec.name} has shape {list(spec.shape)}; give it .npy, text or raw.")
    last, channels = axis == len(shape) - 1, shape[axis]
    # Shrinking without smoothing turns fur into noise. But inline values come from programs that do so, as OpenCV does.
    size = shape[-3:-1] if last else shape[-2:]
    pixels = tf.image.resize(decode(file), size, antialias=not config.stands_in).numpy().clip(0, 255) / 255
    if channels == 1:
        pixels = pixels @ np.array([[0.299], [0.587], [0.114]])
    elif channels == 4:
        pixels = np.dstack([pixels, np.ones(pixels.shape[:2])])
    if config.image_mean or config.image_std:
        mean, std = config.image_mean or [0], config.image_std or [1]
        if not {len(mean), len(std)} <= {1, channels} or 0 in std:
            raise Error(
                f"IMAGE_MEAN and IMAGE_STD need 1 or {channels} numbers for {spec.name}, and no deviation of 0."
            )
        if max(mean) > 1:
            raise Error("IMAGE_MEAN is above 1, but applies to pixels scaled to 0..1; divide it and IMAGE_STD by 255.")
        pixels = (pixels - mean) / std
    else:
        pixels = span[0] + (span[1] - span[0]) * pixels
    pixels = np.broadcast_to(pixels if last else pixels.transpose(2, 0, 1), shape).reshape(spec.shape)
    return tensors.cast(pixels if spec.dtype.kind == "f" else np.rint(pixels), spec.dtype, file)


def array_in(file: Path, spec: Spec, config: Config) -> Tensor:
    if file.suffix.lower() == ".npy":
        return tensors.open_npy(file)
    found = mnn_variables.read(file, config)
    if spec.name not in found and len(found) > 1:
        raise Error(f"{file} holds {', '.join(found)}, but not {spec.name}; name its variables as the inputs.")
    return found.get(spec.name, next(iter(found.values())))


def shape_in(file: Path, spec: Spec, config: Config) -> tuple[int, ...] | None:
    """What a file says about a shape that the model leaves open."""
    declared = spec.shape
    if file.suffix.lower() in PICTURES:
        height, width, _ = decode(file).shape
        if declared and len(declared) == 4 and declared[-1] is None and declared[1] in (1, 3):
            return 1, declared[1], height, width
        rank = len(declared) if declared else 4
        return (1, height, width, 3)[-rank:]
    if file.suffix.lower() not in ARRAYS:
        return None
    shape = array_in(file, spec, config).shape
    if declared is None:
        return shape
    if len(declared) > 1 and abs(len(shape) - len(declared)) <= 1:  # one sample without its batch axis, or a stack
        return 1, *shape[1 - len(declared) :]
    return shape


def rows(stack: Tensor, spec: Spec) -> list[Tensor]:
    size = math.prod(spec.shape)
    if isinstance(stack, tensors.Stored):
        starts = range(stack.offset, stack.offset + stack.size * stack.dtype.itemsize, size * stack.dtype.itemsize)
        return [replace(stack, offset=start, shape=spec.shape) for start in starts]
    return [np.asarray(row) for row in tensors.whole(stack).reshape(-1, *spec.shape)]


def holds_samples(stack: Tensor, spec: Spec) -> bool:
    """Axes of 1 carry no order. Any other difference may be a layout, which reshaping would scramble."""
    if not stack.size or stack.size % math.prod(spec.shape):
        return False
    have = [size for size in stack.shape if size != 1]
    want = [size for size in spec.shape if size != 1]
    if want in (have, have[1:]):
        return True
    takes_batches = len(want) > 1 and spec.shape[0] > 1
    return takes_batches and have[1:] == want[1:]


def read_samples(file: Path, spec: Spec, config: Config) -> tuple[list[Tensor], list[str]]:
    """The samples in a file that is not a picture, each in the input's shape, and notes on how it was read."""
    size, suffix, wanted = math.prod(spec.shape), file.suffix.lower(), f"{spec.name} takes {list(spec.shape)}"
    stack: Tensor
    notes: list[str] = []
    if suffix in UNREAD:
        raise Error(f"{file} is of a kind that is not read; give .npy, text, raw bytes or pictures.")
    if suffix in ARRAYS:
        stack = array_in(file, spec, config)
        if not holds_samples(stack, spec):
            raise Error(f"{file} has shape {list(stack.shape)}, but {wanted}; give one sample or a stack of them.")
    elif suffix in text.SUFFIXES:
        table = text.read_table(file, spec.dtype, size)
        stack, notes = table.values, table.notes
        if stack.size % size:
            raise Error(f"{file} holds {stack.size} numbers, but {wanted}; give {size} for each sample, and no labels.")
    else:
        stack = raw(file, spec.shape, spec.dtype)
    if stack.size // size > MAX_SAMPLES:
        raise Error(f"{file} holds {stack.size // size} samples, past the limit of {MAX_SAMPLES}; give fewer.")
    return rows(stack, spec), notes


def raw(file: Path, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Tensor:
    """Exactly one tensor: a multiple of the size is more often float64 or a wrong shape than a stack."""
    have, want = file.stat().st_size, math.prod(shape) * dtype.itemsize
    if have != want:
        raise Error(f"{file} has {have} bytes, but {dtype} of shape {list(shape)} takes {want}; check shape and dtype.")
    return tensors.Stored(file, 0, shape, dtype)
