"""Choosing where a search runs. PyTorch and Triton are imported only when a GPU is asked for."""

from importlib.util import find_spec

from nearkin.search.searcher import Searcher

DEVICES = ("cpu", "cuda")


def on_device(searcher: Searcher, device: str) -> Searcher:
    """A searcher of the same rows, which it shares, with the same answers."""
    if device not in DEVICES:
        raise ValueError(f"device must be 'cpu' or 'cuda', not {device!r}")
    if device == searcher.device:
        return searcher
    if device == "cpu":
        return Searcher.sharing(searcher)
    if not (find_spec("torch") and find_spec("triton")):
        raise ImportError("device='cuda' needs an NVIDIA GPU and the gpu extra: pip install 'nearkin[gpu]'")
    from nearkin.search.gpu.searcher import GpuSearcher

    return GpuSearcher.sharing(searcher)
