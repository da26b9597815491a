"""These tests run on a GPU if there is one, and otherwise in Triton's interpreter."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def torch():
    torch = pytest.importorskip("torch", reason="the gpu extra is not installed")
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it once, when it is imported
    pytest.importorskip("triton", reason="the gpu extra is not installed")
    if not torch.cuda.is_available():
        from nearkin.kernels import gpu

        gpu.EXACTLY["PAIRS"] = 512  # the interpreter's time goes by the number of blocks
    return torch


@pytest.fixture
def device(torch):
    from nearkin.search.gpu.residence import the_device

    return the_device()
