"""Review vectors: similarity, reproducibility and caching."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from recbole_carca.data import review_features as review_features
from recbole_carca.data.doc2vec import apply_gradient_step
from recbole_carca.data.review_features import compute_review_embeddings, tokenize_text
from recbole_carca.errors import InputError

N_ITEMS, SIZE = 8, 8


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("RECBOLE_CARCA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def make_corpus():
    """Odd and even items have their own vocabularies. Items 0 and 7 have no review."""
    rng = np.random.default_rng(0)
    items = np.tile(np.arange(1, 7), 20)
    return items, [[f"{'ab'[item % 2]}{word}" for word in rng.integers(60, size=40)] for item in items]


def compute_vectors(items, texts, seed=1):
    return compute_review_embeddings(items, texts, N_ITEMS, SIZE, seed)


def test_similar_reviews_give_similar_vectors():
    vectors = compute_vectors(*make_corpus())
    assert vectors.shape == (N_ITEMS, SIZE) and vectors.dtype == np.float32
    assert np.isnan(vectors[[0, 7]]).all()
    distances = np.linalg.norm(vectors[1:7, None] - vectors[None, 1:7], axis=-1)
    same_topic = np.add.outer(np.arange(6), np.arange(6)) % 2 == 0
    assert distances[same_topic].max() < distances[~same_topic].min()


def test_gradient_step_matches_autograd():
    documents, words = (torch.randn(count, SIZE, dtype=torch.float64, requires_grad=True) for count in (5, 7))
    pairs, negatives = torch.randint(5, (3, 4, 2)), torch.randint(7, (3, 2))
    sum(
        F.logsigmoid(documents[document] @ words[word]) + F.logsigmoid(-words[noise] @ documents[document]).sum()
        for group, noise in zip(pairs, negatives, strict=True)
        for document, word in group
    ).backward()
    updated = documents.detach().clone(), words.detach().clone()
    apply_gradient_step(*updated, pairs, negatives, 0.1)
    torch.testing.assert_close(updated, (documents + 0.1 * documents.grad, words + 0.1 * words.grad))


def test_single_short_review_gives_finite_vector():
    assert np.isfinite(compute_vectors(np.array([1]), [["good"] * 5])[1]).all()


def test_review_without_vocabulary_word_is_ignored():
    items, texts = make_corpus()
    extended = compute_vectors(np.append(items, [7, 7]), [*texts, [], ["unheard-of"]])
    np.testing.assert_array_equal(extended, compute_vectors(items, texts))
    assert np.isnan(compute_vectors(np.array([1]), [["alone"]])).all()


def test_tokenizer_drops_case_and_punctuation():
    assert tokenize_text(["Cheap.I", "DON'T", "(mind)", "Größe"]) == ["cheap", "i", "don't", "mind", "grösse"]


def test_vectors_are_independent_of_hash_seed(tmp_path):
    items, texts = make_corpus()
    script = (
        "import sys, numpy as np; from recbole_carca.data.review_features import compute_review_embeddings as fit\n"
        f"np.save(sys.argv[1], fit(np.array({items.tolist()}), [*map(str.split, sys.stdin)], {N_ITEMS}, {SIZE}, 1))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "4711", "RECBOLE_CARCA_CACHE": str(tmp_path / "other")}
    command = [sys.executable, "-c", script, str(tmp_path / "out.npy")]
    subprocess.run(command, input="\n".join(map(" ".join, texts)), text=True, env=environment, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), compute_vectors(items, texts))


def test_cache_is_keyed_by_content(cache_directory, monkeypatch):
    items, texts = make_corpus()
    first = compute_vectors(items, texts)
    for changed in (
        compute_vectors(items, texts, 2),
        compute_vectors(items[::-1], texts),
        compute_vectors(items, texts[::-1]),
    ):
        assert not np.array_equal(changed, first, equal_nan=True)
    assert len(list(cache_directory.iterdir())) == 4
    monkeypatch.setattr(review_features, "train_document_vectors", lambda *arguments: pytest.fail("fitted again"))
    np.testing.assert_array_equal(compute_vectors(items, texts), first)


@pytest.mark.parametrize(
    "corrupt",
    [lambda content: b"", lambda content: content[:200], lambda content: content[:200] + b"ruin" + content[204:]],
)
def test_corrupt_cache_file_is_replaced(cache_directory, corrupt):
    first = compute_vectors(*make_corpus())
    (file,) = cache_directory.iterdir()
    original = file.read_bytes()
    file.write_bytes(corrupt(original))
    np.testing.assert_array_equal(compute_vectors(*make_corpus()), first)
    assert file.read_bytes() == original


def test_unwritable_cache_is_ignored(cache_directory):
    cache_directory.write_text("a file where the directory should be")
    assert np.isfinite(compute_vectors(*make_corpus())[1:7]).all()


def test_word_limit_is_enforced(monkeypatch):
    monkeypatch.setattr(review_features, "MAX_WORDS", 100)
    with pytest.raises(InputError, match="seq_len"):
        compute_vectors(*make_corpus())
