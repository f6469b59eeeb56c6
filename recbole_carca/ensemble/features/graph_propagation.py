"""Three-hop propagation over the item co-occurrence graph."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from recbole_carca.ensemble.interface import BatchScorer, EnsembleFeature, FeatureInputs
from recbole_carca.ensemble.sparse_ops import (
    MAX_PAIR_DISTANCE,
    RECENT_ITEM_COUNT,
    count_end_weighted,
    count_pairs,
    encode_recent_items,
    multiply_sparse,
    score_in_chunks,
    transpose_to_dense,
)
from recbole_carca.nn.batch import Batch

MAX_INTERACTIONS = 500_000
_DEGREE_POWER = 1.6
_ROW_CHUNK_SIZE = 64


class GraphPropagation(EnsembleFeature):
    """The mass that reaches a candidate from the history's latest items: absolute, and relative to its popularity.

    In a sparse log most related items never co-occur. Without attributes, only shared neighbours relate them.
    """

    name = "diffusion"
    weight_names = ("mass", "relative_mass")

    @classmethod
    def get_skip_reason(cls, inputs: FeatureInputs) -> str | None:
        if inputs.token_attributes and "likeness" in inputs.feature_names:
            return "`likeness` relates the items by their attributes"
        if (count := inputs.interactions.training_counts.sum()) > MAX_INTERACTIONS:
            return f"there are {count:,} training interactions; its limit is {MAX_INTERACTIONS:,}"
        return None

    def __init__(self, inputs: FeatureInputs) -> None:
        counts = inputs.interactions.training_counts
        pairs = count_pairs(inputs.interactions, MAX_PAIR_DISTANCE)
        pairs += pairs.T
        scale = sparse.diags((np.asarray(pairs.sum(1)).ravel() + 0.1) ** -0.5, dtype=np.float32)
        self._adjacency = (scale @ pairs @ scale).sorted_indices()  # [N, N]
        self._gain = np.float32(2 * np.count_nonzero(counts))
        normalizers = (1 + 2 * counts) ** _DEGREE_POWER / (1 + 2 * count_end_weighted(inputs.interactions))
        self._normalizers = torch.from_numpy(normalizers).float()

    def create_scorer(self, weights: Tensor) -> BatchScorer:
        def score_chunk(first_hop: sparse.csr_matrix, candidates: Tensor | None) -> Tensor:
            mass = multiply_sparse(self._adjacency, multiply_sparse(self._adjacency, transpose_to_dense(first_hop)))
            normalizers = self._normalizers[:, None] if candidates is None else self._normalizers[candidates.T]
            mass = mass if candidates is None else mass.gather(0, candidates.T)  # [N, B] or [C, B]
            return (mass + 1).log_().mul_(weights[0]).addcdiv_(mass, mass + normalizers, value=weights[1].item()).T

        def score(batch: Batch, candidates: Tensor | None) -> Tensor:
            histories = encode_recent_items(batch, self._adjacency.shape[0], RECENT_ITEM_COUNT)
            return score_in_chunks(score_chunk, histories @ self._adjacency * self._gain, candidates, _ROW_CHUNK_SIZE)

        return score
