"""The packages that `check --lowest` leaves out, as they need more than our lowest versions."""

from importlib.util import find_spec

import pytest


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"{package} is not installed")
