"""The per-user preference model: an RBM, attention over its features, and a second RBM whose energy is fitness.

It is a reconstruction from the prose of Bao, Sun, Gong and Zhang (2023). docs/search.md gives the equations.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from recbole_carca.search.data.features import UserBatch
from recbole_carca.search.data.ratings import RatingBatch, gather_rows, mask_to_indices
from recbole_carca.search.models.base import GenerativeSurrogate, select_positives
from recbole_carca.search.models.rbm import MIN_PROBABILITY, BatchedRBM, TrainingExamples
from recbole_carca.search.models.visible_layer import FeatureGroups, VisibleLayer

MIN_NEGATIVES = 5
CATALOG_SAMPLE_SIZE = 32
RATED_SAMPLE_SIZE = 64
# benchmarks/search_tuning.py varies both on the inner split.
CONTRAST_WEIGHT = 6.0  # scales the log odds ratio of positives to negatives in the sampling probabilities
PSEUDO_RATING_WEIGHT = 20.0  # the total weight of the pseudo-ratings in the regression from scores to ratings


@dataclass(frozen=True)
class PreferenceModelConfig:
    feature_groups: FeatureGroups
    attention: Literal["off", "paper", "residual"] = "off"
    free_energy: bool = False  # instead of the energy at the hidden units' probabilities
    contrast: bool = False  # subtract the energy of an RBM trained on the negatives
    contrastive_sampling: bool = False  # with `contrast`: use that RBM in the sampling probabilities too


class PreferenceModel(GenerativeSurrogate):
    def __init__(self, user_batch: UserBatch, model_config: PreferenceModelConfig) -> None:
        super().__init__(user_batch)
        self.model_config, self.visible = model_config, VisibleLayer(user_batch, model_config.feature_groups)
        self.has_binary_features = self.visible.n_binary_units > 0
        self._binary_units = slice(self.visible.n_binary_units or None)
        config = self.features.config
        arguments = (len(user_batch), self.visible.size, config.hidden_size, config.learning_rate, user_batch.generator)
        # With `attention="off"`, `attention_rbm` is unused.
        self.attention_rbm, self.positive_rbm, self.negative_rbm = (BatchedRBM(*arguments) for _ in range(3))
        all_items, rated_items = torch.arange(len(self.features.tags)), self.features.statistics.rating_log.items
        self._catalog_sample = user_batch.sample_with_replacement(all_items, CATALOG_SAMPLE_SIZE)
        self._rated_sample = user_batch.sample_with_replacement(torch.from_numpy(rated_items), RATED_SAMPLE_SIZE)

    def fit(self, history: RatingBatch, update_mask: Tensor, reset_mask: Tensor) -> None:
        self.history = history.select_newest(self.features.config.max_ratings)
        self._update_mask, self._reset_mask = update_mask, reset_mask
        self.visible.fit_regression(self.history)
        rated = self.visible(self.history.items)
        positives, negatives = self._build_examples(rated)
        if self.model_config.attention != "off":
            self._train_rbms(self.attention_rbm, positives)
            self.feature_weights = positives.compute_mean(self.attention_rbm.reconstruct(positives.vectors))  # [U, V]
        self._probabilities = self._fit_attended(self.positive_rbm, positives)
        if self.model_config.contrast:
            negative_probabilities = self._fit_attended(self.negative_rbm, negatives)
        self._line = self._fit_line(self._score_vectors(rated))
        # With a weak item signal, leave-one-out statistics can correlate negatively with the ratings, and the RBMs
        # then prefer the lowest-rated items. `_signs` [U, 1] makes the score increase with the predicted rating.
        is_oriented = self.model_config.feature_groups.statistics and self.features.config.rating_map == "line"
        self._signs = torch.where((self._line[1] < 0) & is_oriented, -1, 1)
        if self.model_config.contrast and self.model_config.contrastive_sampling:
            log_odds_ratio = self._signs * (self._probabilities.logit() - negative_probabilities.logit())
            positive_logits = positives.compute_mean(positives.vectors).logit(MIN_PROBABILITY)
            self._probabilities = (positive_logits + CONTRAST_WEIGHT * log_odds_ratio).sigmoid()

    def score(self, items: Tensor) -> Tensor:
        return self._signs * self._score_vectors(self.visible(items))

    def predict(self, items: Tensor, valid_mask: Tensor) -> Tensor:
        scores = self._score_vectors(self.visible(items))
        if self.features.config.rating_map == "range":
            return self.features.scale.lowest + self.features.scale.width * compute_fitness(scores, valid_mask)
        intercepts, slopes = self._line
        return intercepts + slopes * scores

    def get_binary_features(self, items: Tensor) -> Tensor:
        return self.visible(items)[..., self._binary_units]

    def get_feature_probabilities(self) -> Tensor:
        return self._probabilities[:, self._binary_units]

    def apply_attention(self, x: Tensor) -> Tensor:
        """Re-encode [U, K, V] vectors by the user's feature weights and a pass through `attention_rbm`."""
        if self.model_config.attention == "off":
            return x
        weights = self.feature_weights[:, None]
        weighted = weights * x
        attention = (self.attention_rbm.reconstruct(weighted) * weights).softmax(-1)
        # Attention sums to 1 over the V features, so it is rescaled by V.
        attended = (x.shape[-1] * attention * weighted).clamp(max=1)
        # Attention zeroes the features that the positives lack, which are those that identify negatives.
        return (x + attended) / 2 if self.model_config.attention == "residual" else attended

    def _score_vectors(self, x: Tensor) -> Tensor:
        z = self.apply_attention(x)
        compute_energy = BatchedRBM.compute_free_energy if self.model_config.free_energy else BatchedRBM.compute_energy
        negative_energy = compute_energy(self.negative_rbm, z) if self.model_config.contrast else 0
        return negative_energy - compute_energy(self.positive_rbm, z)

    def _fit_line(self, history_scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the [U, 1] intercepts and slopes that map scores to ratings.

        Pseudo-ratings of sampled items regularize the regression for users with few ratings.
        """
        means = self.features.statistics.compute_user_means(self.history)
        pseudo_ratings = means + self.visible.predict_offsets(self._rated_sample)
        pseudo_weights = torch.full_like(pseudo_ratings, PSEUDO_RATING_WEIGHT / RATED_SAMPLE_SIZE)
        return fit_weighted_line(
            x=torch.cat([history_scores, self._score_vectors(self.visible(self._rated_sample))], 1).double(),
            y=torch.cat([self.history.values.nan_to_num(), pseudo_ratings], 1),
            weights=torch.cat([self.history.valid_mask, pseudo_weights], 1),
        )

    def _build_examples(self, rated: Tensor) -> tuple[TrainingExamples, TrainingExamples]:
        """Split [U, L, V] rated items into positives and negatives, and augment sets that are too small."""
        n_users, threshold = len(self.user_batch), self.features.scale.liked_rating
        if self.model_config.feature_groups.statistics:
            # Copies of the global mean positive and negative act as a prior, and cover cold-start users.
            shape = (n_users, self.features.config.prior_examples, -1)
            prior_mask = torch.ones(shape[:2], dtype=torch.bool)
            positive_prior, negative_prior = (vector.expand(shape) for vector in self.visible.prior_vectors)
            return (
                _concatenate_examples((rated, self.history.values >= threshold), (positive_prior, prior_mask)),
                _concatenate_examples((rated, self.history.values < threshold), (negative_prior, prior_mask)),
            )
        positives = select_positives(self.history, threshold)
        negatives = self.history.valid_mask & ~positives
        needs_negatives = (negatives.sum(1, keepdim=True) < MIN_NEGATIVES).expand(-1, CATALOG_SAMPLE_SIZE)
        sampled_negatives = (self.visible(self._catalog_sample), needs_negatives)
        return _concatenate_examples((rated, positives)), _concatenate_examples((rated, negatives), sampled_negatives)

    def _fit_attended(self, rbms: BatchedRBM, examples: TrainingExamples) -> Tensor:
        """Train on the attended `examples`. Return [U, V]: each unit's mean reconstruction probability."""
        examples = TrainingExamples(self.apply_attention(examples.vectors), examples.counts)
        self._train_rbms(rbms, examples)
        return examples.compute_mean(rbms.reconstruct(examples.vectors)).clamp(MIN_PROBABILITY, 1 - MIN_PROBABILITY)

    def _train_rbms(self, rbms: BatchedRBM, examples: TrainingExamples) -> None:
        rbms.reset_parameters(self._reset_mask, examples)
        rbms.train(self._reset_mask, examples, self.features.config.epochs)
        rbms.train(self._update_mask & ~self._reset_mask, examples, self.features.config.update_epochs)


def compute_fitness(scores: Tensor, valid_mask: Tensor) -> Tensor:
    """Min-max scale each user's [U, K] scores to [0, 1]. Equal scores give 0.5."""
    lowest = scores.where(valid_mask, torch.inf).amin(1, keepdim=True)
    highest = scores.where(valid_mask, -torch.inf).amax(1, keepdim=True)
    return torch.where(highest > lowest, (scores - lowest) / (highest - lowest), 0.5)


def fit_weighted_line(x: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Fit y = intercept + slope * x to each row of [U, K] points by least squares. Constant x gives slope 0."""

    def compute_mean(values: Tensor) -> Tensor:
        return (weights * values).sum(1, keepdim=True) / weights.sum(1, keepdim=True)

    centered = x - compute_mean(x)
    slopes = compute_mean(centered * y) / compute_mean(centered.square()).clamp(min=1e-8)
    return compute_mean(y) - slopes * compute_mean(x), slopes


def _concatenate_examples(*chunks: tuple[Tensor, Tensor]) -> TrainingExamples:
    """Concatenate the masked rows of several pairs of [U, K, V] vectors and [U, K] masks."""
    vectors, mask = (torch.cat(tensors, dim=1) for tensors in zip(*chunks, strict=True))
    return TrainingExamples(gather_rows(vectors, mask_to_indices(mask)), mask.sum(1))
