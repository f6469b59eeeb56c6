"""Candidate generators. Each returns [U, K] indices into `candidates`, in generation order, padded with -1."""

from functools import partial

import torch
from torch import Tensor

from recbole_carca.search.data.ratings import gather_rows
from recbole_carca.search.models.base import GenerativeSurrogate, Surrogate

CROSSOVER_RATE = 0.8
_TIE_NOISE = 1e-3  # far below the distance of 1 that a differing tag makes


class ExhaustiveGenerator:
    """Every available item, shuffled so that ties are broken at random."""

    def __init__(self, model: Surrogate) -> None:
        self.user_batch = model.user_batch

    def generate_candidates(self, candidates: Tensor, available_mask: Tensor) -> Tensor:
        """`candidates` is [U, P] items, and `available_mask` selects those that may be shown."""
        order = self.user_batch.sample_uniform(candidates.shape[1]).masked_fill(~available_mask, 2).argsort(1)
        return order.where(available_mask.gather(1, order), -1)


class EDAGenerator(ExhaustiveGenerator):
    """Estimation of distribution: sample each feature independently, and select the nearest items."""

    def __init__(self, model: GenerativeSurrogate) -> None:
        super().__init__(model)
        self.model, self.population_size = model, model.features.config.population

    def generate_candidates(self, candidates: Tensor, available_mask: Tensor) -> Tensor:
        binary_features = self.model.get_binary_features(candidates)
        population = self.sample_population(candidates, available_mask, binary_features)
        tie_noise = _TIE_NOISE * self.user_batch.sample_uniform(candidates.shape[1])
        return match_nearest_items(population, binary_features, available_mask, tie_noise)

    def sample_population(self, candidates: Tensor, available_mask: Tensor, binary_features: Tensor) -> Tensor:
        """Return [U, population, G]."""
        probabilities = self.model.get_feature_probabilities()[:, None]
        if not self.model.has_binary_features:
            return probabilities.expand(-1, self.population_size, -1)
        return (self.user_batch.sample_uniform(self.population_size, binary_features.shape[2]) < probabilities).float()


class GeneticGenerator(EDAGenerator):
    """A genetic algorithm. The parents are the previous round's output, or random items in the first round."""

    _parents: Tensor | None = None  # [U, K] items, padded with -1; not indices, as `candidates` can change

    def generate_candidates(self, candidates: Tensor, available_mask: Tensor) -> Tensor:
        if self._parents is None:
            shuffled = ExhaustiveGenerator.generate_candidates(self, candidates, available_mask)
            self._parents = _gather_items(candidates, shuffled[:, : self.population_size])
        proposed_indices = super().generate_candidates(candidates, available_mask)
        self._parents = _gather_items(candidates, proposed_indices)
        return proposed_indices

    def sample_population(self, candidates: Tensor, available_mask: Tensor, binary_features: Tensor) -> Tensor:
        assert self._parents is not None
        sample_uniform = partial(self.user_batch.sample_uniform, self.population_size)
        n_features, items = binary_features.shape[2], self._parents.clamp(min=0)
        parents, scores = self.model.get_binary_features(items), self.model.score(items)
        n_parents = (self._parents >= 0).sum(1, keepdim=True)

        def select_by_tournament() -> Tensor:
            first, second = ((sample_uniform() * n_parents).long() for _ in range(2))
            return gather_rows(parents, first.where(scores.gather(1, first) >= scores.gather(1, second), second))

        crossover_mask = (sample_uniform(1) < CROSSOVER_RATE) & (sample_uniform(n_features) < 0.5)
        children = torch.where(crossover_mask, select_by_tournament(), select_by_tournament())
        return torch.where(sample_uniform(n_features) * n_features < 1, 1 - children, children)


def _gather_items(candidates: Tensor, indices: Tensor) -> Tensor:
    return candidates.gather(1, indices.clamp(min=0)).where(indices >= 0, -1)


def match_nearest_items(
    population: Tensor, binary_features: Tensor, available_mask: Tensor, tie_noise: Tensor
) -> Tensor:
    """Greedily assign each of [U, K, G] individuals the nearest available one of [U, P, G] items."""
    # An individual's norm is constant over items, so it is omitted from the squared distances.
    penalties = (binary_features.square().sum(-1) + tie_noise).masked_fill(~available_mask, torch.inf)
    matches = []
    for products in (population[:, : binary_features.shape[1]] @ binary_features.mT).unbind(1):
        distance, nearest = penalties.sub(products, alpha=2).min(1, keepdim=True)
        penalties.scatter_(1, nearest, torch.inf)
        matches.append(nearest.where(distance < torch.inf, -1))
    return torch.cat(matches, dim=1)
