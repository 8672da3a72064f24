"""The decoders of ggml's quantised types, against the gguf package."""

import subprocess

import gguf
import numpy as np
import pytest

TYPES = [
    *("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "MXFP4"),
    *("IQ4_NL", "IQ4_XS", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"),
]
ROWS, COLS = 256, 512  # enough to reach every entry of a codebook


def random_blocks(kind, are_finite):
    """Rows of random bytes, and their values."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(kind).integers(256, size=(1000 * 256 // values * 4, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        decoded = gguf.dequantize(blocks, kind)
    is_kept = np.isfinite(decoded).all(axis=1) if are_finite else np.isnan(decoded).any(axis=1)
    if kind.name == "MXFP4":
        is_kept = is_kept & (blocks[:, 0] != 255) if are_finite else blocks[:, 0] == 255  # E8M0's NaN
    kept = np.resize(np.flatnonzero(is_kept), ROWS * COLS // values)
    return blocks[kept].tobytes(), decoded[kept].reshape(ROWS, COLS)


def dequantize(build_dir, kind, data, first, count):
    command = [build_dir / "dequantize_driver", *map(str, (kind.value, ROWS, COLS, first, count))]
    return subprocess.run(command, input=data, capture_output=True)


@pytest.mark.parametrize("name", TYPES)
def test_random_blocks_have_the_packages_values_however_they_are_cut(build_dir, name):
    kind = gguf.GGMLQuantizationType[name]
    data, expected = random_blocks(kind, are_finite=True)
    for first, count in [(0, COLS), (128, 256), (384, 40), (7, 3)]:
        values = np.frombuffer(dequantize(build_dir, kind, data, first, count).stdout, np.float32)
        np.testing.assert_array_equal(values.reshape(ROWS, count), expected[:, first : first + count])


@pytest.mark.parametrize("name", ["Q4_1", "Q4_K", "MXFP4"])
def test_a_scale_that_is_not_a_number_is_refused(build_dir, name):
    kind = gguf.GGMLQuantizationType[name]
    data, _ = random_blocks(kind, are_finite=False)
    assert (
        dequantize(build_dir, kind, data, 0, COLS).stderr == b"the tensor holds a scale that is not finite\n"
    )
