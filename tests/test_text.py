"""With the real all-MiniLM-L6-v2, which is downloaded once."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from tokenizers import Tokenizer

from nearkin import text
from nearkin.text import DEFAULT_MODEL, Embedder

TEXTS = [
    "A man is eating food.",
    "",
    "Ein Käfer \N{LADY BEETLE}",
    "The stock market fell sharply today, again.",
]


@pytest.fixture(scope="module")
def embedder():
    return Embedder()


@pytest.fixture
def own_model(embedder, tmp_path):
    """The same network in a folder, with the settings that a test gives it."""

    def make(**settings):
        for name in "tokenizer.json", "onnx/model.onnx":
            (tmp_path / name.removeprefix("onnx/")).symlink_to(text._cached(DEFAULT_MODEL) / name)
        (tmp_path / "1_Pooling").mkdir()
        files = {"pooling": text._POOLING, "prompts": text._PROMPTS, "length": text._LENGTH}
        for name, content in settings.items():
            (tmp_path / files[name]).write_text(json.dumps(content))
        return tmp_path

    return make


@pytest.fixture(scope="module")
def states(embedder):
    """The network's output for each token of one text, with no batch and no padding."""
    folder = text._cached(DEFAULT_MODEL)
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    network = onnxruntime.InferenceSession(folder / "onnx/model.onnx")

    def of(one):
        ids = np.array([tokenizer.encode(one, padding=None).ids], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return network.run(None, feed)[0][0]

    return of


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_batches_give_the_mean_of_each_text_s_tokens(embedder, states, monkeypatch):
    monkeypatch.setattr(text, "_TEXTS_AT_ONCE", 3)
    shares = []
    found = embedder.passages(TEXTS, shares.append)
    np.testing.assert_allclose(found, [unit(states(each).mean(axis=0)) for each in TEXTS], atol=1e-5)
    assert shares == [0.75, 1]


def test_the_end_of_a_long_text_counts(embedder):
    filler = "The meeting was moved to the next day. " * 30
    plain, ending = embedder.passages([filler, filler + "Penguins eat krill and fish in Antarctica. " * 20])
    question = embedder.questions(["What do penguins eat?"])[0]
    assert question @ ending > question @ plain + 0.3


def test_a_model_s_own_pooling_and_prompts_are_followed(own_model, states):
    folder = own_model(pooling={"pooling_mode_cls_token": True}, prompts={"prompts": {"query": "query: "}})
    embedder = Embedder(folder)
    np.testing.assert_allclose(embedder.questions(["cats"])[0], unit(states("query: cats")[0]), atol=1e-5)
    np.testing.assert_allclose(embedder.passages(["cats"])[0], unit(states("cats")[0]), atol=1e-5)


def test_a_pooling_that_is_not_known_is_refused(own_model):
    with pytest.raises(ValueError, match="more than mean or first-token"):
        Embedder(own_model(pooling={"pooling_mode_max_tokens": True}))


def test_an_index_accepts_only_the_model_that_made_it(embedder, own_model):
    index = SimpleNamespace(notes={})
    embedder.mark(index)
    assert Embedder.of(index).model == DEFAULT_MODEL
    with pytest.raises(ValueError, match="gives other vectors"):
        Embedder.of(index, str(own_model(pooling={"pooling_mode": "cls"})))


def test_an_index_cannot_start_a_download(embedder, monkeypatch):
    monkeypatch.setattr(text, "_downloaded", lambda name: pytest.fail(f"it asked for {name}"))
    index = SimpleNamespace(notes={})
    embedder.mark(index)
    for name in "someone/something", "/a/folder/that/has/moved":
        index.notes["text"]["model"] = name
        with pytest.raises(ValueError, match="not on this machine"):
            Embedder.of(index)


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"nearkin\[text\]"):
        Embedder()
