"""Turning text into vectors with a sentence-embedding model. It needs the `text` extra."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.threads import run_all, thread_count

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"

_NETWORKS = ("onnx/model.onnx", "model.onnx")
_TOKENIZER, _POOLING, _MODULES = "tokenizer.json", "1_Pooling/config.json", "modules.json"
_LENGTH, _PROMPTS = "sentence_bert_config.json", "config_sentence_transformers.json"
_USUAL_WINDOW = 256  # tokens
_TOKENS_AT_ONCE = 512
_TEXTS_AT_ONCE = 8192
# An index keeps this sentence's vector, to notice when a name has come to mean another model.
_PROBE = "Have we seen one like this before?"
_SAME_MODEL = 0.98  # the least cosine, which leaves room for a quantised copy
_NOTE = "text"

Vectors = NDArray[np.float32]
Window = list[int]
Progress = Callable[[float], None]


class _Batch(NamedTuple):
    owners: NDArray[np.int64]  # the text that each window is part of
    windows: Sequence[Window]
    texts_done: float  # once this batch is, counting by tokens


class Embedder:
    """A model that gives texts of like meaning nearby unit vectors. Threads may share it.

    A text longer than the model's window is embedded in parts, which are averaged.

    Parameters
    ----------
    model : str or path-like, default="Xenova/all-MiniLM-L6-v2"
        A folder, or a name on the Hugging Face hub, with `tokenizer.json` and `onnx/model.onnx`.
        Pooling, window and prompts follow its Sentence Transformers settings, where it has them.
    """

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL) -> None:
        onnxruntime, tokenizers = _needed("onnxruntime"), _needed("tokenizers")
        is_folder = Path(model).is_dir()
        self.model = str(Path(model).resolve()) if is_folder else os.fspath(model)
        folder = Path(self.model) if is_folder else _cached(self.model) or _downloaded(self.model)
        network = next((folder / name for name in _NETWORKS if (folder / name).is_file()), None)
        if network is None or not (folder / _TOKENIZER).is_file():
            raise ValueError(f"{self.model} is not a text model: it needs {_TOKENIZER} and {_NETWORKS[0]}.")
        options = onnxruntime.SessionOptions()
        # A batch for each thread is faster than all threads on one batch, and survives a fork.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(folder / _TOKENIZER).compile()
            self._network = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
            self._read_settings(folder)
            self._probe = self._pooled(self._tokens([_PROBE], with_marks=True))[0]
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            raise ValueError(f"the model {self.model} cannot be used: {error}") from None

    def _read_settings(self, folder: Path) -> None:
        def settings(name: str) -> Any:
            return json.loads((folder / name).read_bytes()) if (folder / name).is_file() else {}

        outputs = [output.name for output in self._network.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        pooling = settings(_POOLING)
        modes = {key.split("_")[2] for key in pooling if key.startswith("pooling_mode_") and pooling[key]}
        self._pooling = pooling.get("pooling_mode") or "+".join(sorted(modes)) or "mean"
        steps = {module["type"].rpartition(".")[2] for module in settings(_MODULES)}
        is_plain = steps <= {"Transformer", "Pooling", "Normalize"} and self._pooling in ("mean", "cls")
        if not is_plain and self._output != "sentence_embedding":
            raise ValueError("it needs more than mean or first-token pooling after its network")
        prompts = settings(_PROMPTS).get("prompts") or {}
        self._query_prompt = prompts.get("query") or ""
        self._passage_prompt = prompts.get("document") or prompts.get("passage") or ""
        (marked,), (bare,) = self._tokens(["a"], with_marks=True), self._tokens(["a"])
        start = marked.index(bare[0])
        self._opening, self._closing = marked[:start], marked[start + len(bare) :]
        self._room = (settings(_LENGTH).get("max_seq_length") or _USUAL_WINDOW) - (len(marked) - len(bare))

    @classmethod
    def of(cls, index: Any, model: str | None = None) -> "Embedder":
        """The model that embedded the texts of an index.

        Parameters
        ----------
        index : Index
            Made by `nearkin index --text`, or passed to `mark`.
        model : str, optional
            Where the model is, if it has moved or has yet to be downloaded.
        """
        if not has_text(index):
            raise ValueError("this index was made from vectors and knows no text model. Give it vectors.")
        note = index.notes[_NOTE]
        name = note["model"]
        # A file from a stranger may not choose what is downloaded.
        if model is None and name != DEFAULT_MODEL and not Path(name).is_dir() and not _cached(name):
            raise ValueError(
                f"the index needs the text model {name!r}, which is not on this machine. "
                "Give its folder, or its name on the Hugging Face hub, with --model."
            )
        embedder = cls(model or name)
        probe = np.array(note["probe"])
        if probe.shape != embedder._probe.shape or probe @ embedder._probe < _SAME_MODEL:
            raise ValueError(
                f"{embedder.model} gives other vectors than {name} did for the stored texts. "
                "Use that model, or index the texts again."
            )
        return embedder

    def mark(self, index: Any, column: str | None = None) -> None:
        """Note in an index that this model made its vectors, from the metadata column `column`."""
        probe = [round(value, 4) for value in self._probe.tolist()]
        index.notes[_NOTE] = {"model": self.model, "column": column, "probe": probe}

    @property
    def width(self) -> int:
        """The length of each vector."""
        return len(self._probe)

    def passages(self, texts: Sequence[str], progress: Progress | None = None) -> Vectors:
        """Embed texts that are to be stored.

        Parameters
        ----------
        texts : sequence of n_texts str
        progress : callable, optional
            Called now and then with the share that is done.

        Returns
        -------
        ndarray of shape (n_texts, width)
        """
        return self._embed(self._passage_prompt, texts, progress)

    def questions(self, texts: Sequence[str], progress: Progress | None = None) -> Vectors:
        """Embed texts to search with. Otherwise like `passages`."""
        return self._embed(self._query_prompt, texts, progress)

    def _embed(self, prompt: str, texts: Sequence[str], progress: Progress | None) -> Vectors:
        if isinstance(texts, str):
            raise TypeError("give a list of texts, not one text")
        texts = list(texts)
        vectors = np.zeros((len(texts), self.width), np.float32)

        def embed(batch: _Batch) -> Vectors:
            pooled = self._pooled(batch.windows)
            if progress:
                progress(batch.texts_done / len(texts))
            return pooled

        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            some = [prompt + text for text in texts[first : first + _TEXTS_AT_ONCE]]
            batches = list(_batches(self._windows(some), first))
            for batch, pooled in zip(batches, run_all(embed, batches, thread_count(None)), strict=True):
                np.add.at(vectors, batch.owners, pooled)
        return _scale_to_unit(vectors)

    def _tokens(self, texts: list[str], with_marks: bool = False) -> list[Window]:
        encodings = self._tokenizer.encode_batch(
            texts, add_special_tokens=with_marks, padding=None, truncation=None
        )
        return [encoding.ids for encoding in encodings]

    def _windows(self, texts: list[str]) -> list[tuple[int, Window]]:
        """Each text cut evenly into parts that the model can take, with the number of the text."""
        windows = []
        for owner, tokens in enumerate(self._tokens(texts)):
            parts = max(1, -(-len(tokens) // self._room))
            for part in range(parts):
                middle = tokens[len(tokens) * part // parts : len(tokens) * (part + 1) // parts]
                windows.append((owner, [*self._opening, *middle, *self._closing]))
        return windows

    def _pooled(self, windows: Sequence[Window]) -> Vectors:
        """A unit vector for each window. The first is the longest."""
        mask = np.arange(len(windows[0])) < np.array([len(window) for window in windows])[:, None]
        tokens = np.zeros(mask.shape, np.int64)
        tokens[mask] = np.concatenate(windows)
        known = {"input_ids": tokens, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * tokens}
        feed = {each.name: known[each.name] for each in self._network.get_inputs()}
        (states,) = self._network.run([self._output], feed)
        if states.ndim == 3:
            states = states[:, 0] if self._pooling == "cls" else np.einsum("wt,wtv->wv", mask, states)
        return _scale_to_unit(states)


def has_text(index: Any) -> bool:
    """Whether an index knows the text model that made its vectors."""
    note = index.notes.get(_NOTE)
    return isinstance(note, dict) and isinstance(note.get("model"), str) and "probe" in note


def text_model(index: Any) -> str | None:
    """The name or the folder of an index's text model."""
    return index.notes[_NOTE]["model"] if has_text(index) else None


def text_column(index: Any) -> str | None:
    """The metadata column that holds the texts of an index."""
    column = index.notes[_NOTE].get("column") if has_text(index) else None
    return column if column in index.columns else None


def _batches(owned: list[tuple[int, Window]], first_text: int) -> Iterator[_Batch]:
    """Windows of like length go together, so that little of a batch is padding."""
    owners, windows = zip(*sorted(owned, key=lambda each: -len(each[1])), strict=True)
    tokens, start = np.cumsum([len(window) for window in windows]), 0
    texts_done = first_text + (max(owners) + 1) * tokens / tokens[-1]
    while start < len(windows):
        part = slice(start, start := start + max(1, _TOKENS_AT_ONCE // max(1, len(windows[start]))))
        yield _Batch(first_text + np.array(owners[part]), windows[part], float(texts_done[part][-1]))


def _scale_to_unit(vectors: Vectors) -> Vectors:
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return vectors


def _cached(name: str) -> Path | None:
    """The model's folder in the hub's cache, if it is all there."""
    with suppress(ValueError):  # not a name that the hub could have
        network = _needed("huggingface_hub").try_to_load_from_cache(name, _NETWORKS[0])
        if isinstance(network, str) and (Path(network).parents[1] / _TOKENIZER).is_file():
            return Path(network).parents[1]
    return None


def _is_404(error: BaseException | None) -> bool:
    return getattr(getattr(error, "response", None), "status_code", None) == 404


def _downloaded(name: str) -> Path:
    hub, errors = _needed("huggingface_hub"), _needed("huggingface_hub.errors")
    try:
        hub.hf_hub_download(name, _TOKENIZER)
        for optional in _POOLING, _MODULES, _LENGTH, _PROMPTS:
            try:
                hub.hf_hub_download(name, optional)
            except errors.EntryNotFoundError as error:
                if not (_is_404(error) or _is_404(error.__cause__)):  # a mirror's 404 comes as the cause
                    raise
        # Last, so that it marks a whole download.
        return Path(hub.hf_hub_download(name, _NETWORKS[0])).parents[1]
    except errors.HFValidationError:
        raise ValueError(f"there is no folder {name} with a text model.") from None
    except (OSError, errors.EntryNotFoundError) as error:
        raise ValueError(
            f"{name} is not a folder, and its {_TOKENIZER} and {_NETWORKS[0]} could not be fetched from the "
            f"Hugging Face hub ({type(error).__name__}). Check the name and the connection."
        ) from None


def _needed(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError("embedding text needs the text extra: pip install 'nearkin[text]'") from error
