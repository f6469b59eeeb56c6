"""Scoring heads, which hold the encoded requests of one batch and score candidates against them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

from recbole_carca.nn.batch import Batch

# Precomputed candidate tensors: [C, ...] if all rows share the candidates, otherwise [B, C, ...].
Candidates = tuple[Tensor, ...]


class Head(ABC):
    """A candidate's score never depends on the other candidates."""

    @abstractmethod
    def score(self, candidates: Candidates) -> Tensor:
        """[B, T, C]"""

    def score_pairs(self, candidates: Candidates) -> Tensor:
        """Score [B, T, ...] candidates, each for its own request only: [B, T]."""
        return self.score(candidates).diagonal(dim1=1, dim2=2)

    @property
    @abstractmethod
    def elements_per_candidate(self) -> int:
        """The element count of the largest intermediate tensor per candidate. It determines the chunk size."""


class Network(nn.Module, ABC):
    """Encodes a batch once, for any number of candidates."""

    @abstractmethod
    def forward(self, batch: Batch, embeddings: Tensor) -> Head:
        """`embeddings` [B, S, D] are the history's item embeddings."""

    @abstractmethod
    def explain(self, batch: Batch, embeddings: Tensor, candidate: Candidates) -> dict[str, Tensor]:
        """For one history, request and candidate, return named values per recent interaction, oldest first."""

    def prepare_candidates(self, embeddings: Tensor, items: Tensor) -> Candidates:
        """Precompute the request-independent tensors from the [..., D] `embeddings` of the [...] `items`."""
        return (embeddings,)


@dataclass
class DotHead(Head):
    user_embeddings: Tensor  # [B, T, D]
    offsets: Tensor | None = None  # [B, T, 1], the same for all of a request's candidates

    def score(self, candidates: Candidates) -> Tensor:
        scores = self.user_embeddings @ candidates[0].mT
        return scores if self.offsets is None else scores + self.offsets

    @property
    def elements_per_candidate(self) -> int:
        return self.user_embeddings.shape[0] * self.user_embeddings.shape[1]
