import numpy as np
import pytest
from softplus import softplus


def test_values(x, check):
    check(softplus(x))
    check(softplus(x.T).T)


def test_other_dtypes_are_refused():
    with pytest.raises(TypeError, match="expected float32, got float64"):
        softplus(np.zeros(3))
