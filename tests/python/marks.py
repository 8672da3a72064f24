"""Marks single cases of a parametrised test or fixture."""

import pytest


def slow(*values):
    """A case that only `./test --all` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)
