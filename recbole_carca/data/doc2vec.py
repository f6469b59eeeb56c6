"""Paragraph vectors as a distributed bag of words (Le and Mikolov, 2014), trained by negative sampling."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

_EPOCHS, _INITIAL_LEARNING_RATE = 20, 0.025
_NEGATIVE_COUNT, _NOISE_POWER = 5, 0.75
_SUBSAMPLING_THRESHOLD = 1e-3  # more frequent words are subsampled
_GROUP_SIZE = 8  # pairs that share their negatives, which saves most embedding lookups
_MAX_GROUPS_PER_STEP = 256
_PAIR_CHUNK_SIZE = 2**21


def train_document_vectors(
    documents: Sequence[list[str]], word_counts: Mapping[str, int], size: int, seed: int
) -> np.ndarray:
    """Return float32 [R, size]. `word_counts` is the vocabulary, of which each document needs at least one word."""
    word_ids = {word: index for index, word in enumerate(word_counts)}
    words = np.fromiter((word_ids.get(word, -1) for word in chain(*documents)), np.int32)
    document_ids = np.arange(len(documents), dtype=np.int32).repeat([len(document) for document in documents])
    pairs = np.stack([document_ids, words], axis=1)[words >= 0]  # [P, 2]
    frequencies = np.array(list(word_counts.values())) / len(pairs)
    keep_probabilities = np.sqrt(_SUBSAMPLING_THRESHOLD / frequencies) + _SUBSAMPLING_THRESHOLD / frequencies
    noise_distribution = frequencies**_NOISE_POWER / (frequencies**_NOISE_POWER).sum()

    rng = np.random.default_rng(seed)
    document_vectors = torch.from_numpy(rng.uniform(-1 / size, 1 / size, (len(documents), size)).astype(np.float32))
    word_vectors = torch.zeros(len(word_counts), size)
    # A step sums its updates, so a word or document must not occur in it very often.
    groups_per_step = int(np.clip(min(len(word_counts), len(documents)) // _GROUP_SIZE, 1, _MAX_GROUPS_PER_STEP))
    for epoch in range(_EPOCHS):
        order = rng.permutation(len(pairs))
        for start in range(0, len(pairs), _PAIR_CHUNK_SIZE):
            chunk = pairs.take(order[start : start + _PAIR_CHUNK_SIZE], axis=0)
            chunk = chunk[rng.random(len(chunk)) < keep_probabilities[chunk[:, 1]]]
            grouped = torch.from_numpy(chunk[: len(chunk) - len(chunk) % _GROUP_SIZE]).long().view(-1, _GROUP_SIZE, 2)
            negative_ids = torch.from_numpy(
                rng.choice(len(noise_distribution), (len(grouped), _NEGATIVE_COUNT), p=noise_distribution)
            )
            learning_rate = _INITIAL_LEARNING_RATE * (1 - (epoch + start / len(pairs)) / _EPOCHS)
            for step_pairs, step_negative_ids in zip(
                grouped.split(groups_per_step), negative_ids.split(groups_per_step), strict=True
            ):
                apply_gradient_step(document_vectors, word_vectors, step_pairs, step_negative_ids, learning_rate)
    return document_vectors.numpy()


def apply_gradient_step(
    document_vectors: Tensor, word_vectors: Tensor, pairs: Tensor, negative_ids: Tensor, learning_rate: float
) -> None:
    """Ascend Σ log σ(d · w) + Σ log σ(-d · n), for [G, K, 2] (document, word) `pairs` and [G, M] `negative_ids`."""
    document_ids, words = pairs.unbind(2)
    documents = torch.embedding(document_vectors, document_ids)  # [G, K, D]
    positives = torch.embedding(word_vectors, words)  # [G, K, D]
    negatives = torch.embedding(word_vectors, negative_ids)  # [G, M, D]
    positive_gradients = (documents * positives).sum(2, keepdim=True).neg_().sigmoid_().mul_(learning_rate)
    negative_gradients = (documents @ negatives.mT).sigmoid_().mul_(-learning_rate)  # [G, K, M]
    document_gradients = (negative_gradients @ negatives).addcmul_(positive_gradients, positives)
    document_vectors.index_add_(0, document_ids.flatten(), document_gradients.flatten(0, 1))
    word_vectors.index_add_(0, words.flatten(), (positive_gradients * documents).flatten(0, 1))
    word_vectors.index_add_(0, negative_ids.flatten(), (negative_gradients.mT @ documents).flatten(0, 1))
