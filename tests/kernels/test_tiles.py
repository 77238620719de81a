"""The way from the user's memory to a kernel, and the vectors that kernels use."""

import gc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.io.blocks import block_cutter, matrix_block, slice_block, take_rows
from fastanom.kernels import tiles


@given(
    st.integers(1, 150),
    st.integers(1, 11),
    st.sampled_from(["f8", "f4", "f2", "i8", "i4", "u1", "?"]),
    st.sampled_from(["C", "F", "strided", "arrow"]),
)
def test_every_dtype_and_layout_reads_as_numpy_does(rows, width, dtype, layout):
    rng = np.random.default_rng(rows)
    train = rng.integers(0, 100, (200, width)).astype(float)
    values = (rng.random((rows + 3, width)) * 100).astype(dtype)
    if layout == "arrow":
        block = block_cutter(pa.record_batch(list(values.T), [""] * width), width)(0, rows + 3)
    else:
        block = matrix_block(
            values.repeat(2, axis=1)[:, ::2] if layout == "strided" else values.copy(layout)
        )
    block, expected = slice_block(block, 3, rows + 3), values[3:].astype(float)
    gc.collect(0)  # The block alone now keeps its memory alive.
    assert_array_equal(take_rows(block), expected)
    detector, scores = fa.Hotelling("diagonal").fit(train), np.empty(rows)
    detector.model_.score_block(block, scores)
    assert scores == pytest.approx(
        (((expected - train.mean(0)) / train.std(0, ddof=1)) ** 2).sum(1)
    )


def test_a_kernel_has_one_signature():
    with pytest.raises(TypeError):
        tiles.count_missing(matrix_block(np.zeros((2, 2))), np.zeros(2, np.int32))
