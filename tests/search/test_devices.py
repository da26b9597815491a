"""What holds with or without the gpu extra. The rest is in tests/gpu."""

import pytest

import nearkin
from nearkin.search import devices


def test_a_missing_extra_and_an_unknown_device_are_named(monkeypatch):
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"nearkin\[gpu\]"):
        nearkin.KNeighborsRegressor(1, device="cuda").fit([[0.0]], [0])
    with pytest.raises(ValueError, match="'cpu' or 'cuda', not 'gpu'"):
        nearkin.Index([[0.0]], device="gpu")
