"""TF-IDF similarity of attribute tokens."""

from math import isqrt

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_carca.ensemble.interface import BatchScorer, EnsembleFeature, FeatureInputs
from recbole_carca.ensemble.sparse_ops import (
    HISTORY_DECAY,
    MAX_ELEMENTS,
    encode_histories,
    multiply_sparse,
    score_in_chunks,
    transpose_to_dense,
)
from recbole_carca.nn.batch import Batch


class ContentSimilarity(EnsembleFeature):
    """The cosine between a candidate's tokens and those of the last item, of recent items, and of the whole history.

    It keeps the rare tokens that identify a product line or a sequel, which low-dimensional embeddings lose.
    """

    name = "likeness"
    weight_names = ("last", "recent", "history")

    @classmethod
    def get_skip_reason(cls, inputs: FeatureInputs) -> str | None:
        return None if inputs.token_attributes else "the items have no token attributes"

    def __init__(self, inputs: FeatureInputs) -> None:
        is_warm = inputs.interactions.is_warm_item
        tokens = sparse.hstack(inputs.token_attributes, format="csr", dtype=np.float32)
        counts = tokens[is_warm].getnnz(axis=0)
        # A token that no warm item has is a cold item's missing-value marker, so it gets no weight.
        idf = np.log((1 + is_warm.sum()) / (1 + counts)) * (counts > 0)
        tokens = tokens @ sparse.diags(idf, dtype=np.float32)
        norms = np.sqrt(np.asarray(tokens.multiply(tokens).sum(1)).ravel())
        self._tfidf = (sparse.diags(1 / norms.clip(min=1e-9)) @ tokens).sorted_indices()  # [N, V]

    def create_scorer(self, weights: Tensor) -> BatchScorer:
        n_items, n_tokens = self._tfidf.shape

        def score(batch: Batch, candidates: Tensor | None) -> Tensor:
            distances = batch.relative_positions[:, 0].clamp(min=0)
            slow_decay = 0.95**distances * batch.valid_mask
            decays = [distances == 0, HISTORY_DECAY**distances, slow_decay / slow_decay.sum(1, keepdim=True)]
            profiles = encode_histories(batch, torch.stack(decays, -1) @ weights, n_items) @ self._tfidf
            chunk_size = max(MAX_ELEMENTS // n_tokens, 1)
            if candidates is not None:  # each row is multiplied by the candidates of all rows
                chunk_size = min(
                    chunk_size, max(MAX_ELEMENTS // n_items, isqrt(MAX_ELEMENTS // candidates.shape[1]), 1)
                )
            return score_in_chunks(self._compute_cosines, profiles, candidates, chunk_size)

        return score

    def _compute_cosines(self, profiles: sparse.csr_matrix, candidates: Tensor | None) -> Tensor:
        if candidates is None:
            return multiply_sparse(self._tfidf, transpose_to_dense(profiles)).T
        unique, inverse = candidates.unique(return_inverse=True)
        return multiply_sparse(self._tfidf[unique.numpy()], transpose_to_dense(profiles)).T.gather(1, inverse)
