"""The quick way from a list to an array must give what NumPy gives."""

import numpy as np
import pytest

from loader.records.padding import array_of

LISTS = [
    [],
    [1, -2, 3],
    [2**63 - 1, -(2**63)],
    [1, 2**63],
    [1, 2**64],
    [1, 2.5],
    [1, 2.0],
    [1, True],
    [True, False],
    [1, np.int8(2)],
    [1, np.float32(2)],
    [1, None],
    [1, "2"],
    [[1], [2]],
]


@pytest.mark.parametrize("value", LISTS, ids=repr)
def test_it_agrees_with_numpy(value):
    found, expected = array_of(value), np.asarray(value)
    assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize("item", [[2], np.array([2])], ids=repr)
def test_a_ragged_list_is_refused(item):
    with pytest.raises(ValueError, match="inhomogeneous"):
        array_of([1, item])
