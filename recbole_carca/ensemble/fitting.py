"""Fit the ensemble's weights on a holdout of training interactions."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from logging import getLogger

import numpy as np
import torch
from recbole.data.interaction import Interaction
from scipy.optimize import minimize
from torch import Tensor

from recbole_carca.data.batching import get_eval_batch_size
from recbole_carca.data.interactions import VALID
from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.ensemble.interface import FEATURES, BatchScorer, EnsembleFeature
from recbole_carca.ensemble.linear import Ensemble
from recbole_carca.nn.batch import Batch

MIN_HOLDOUT_SIZE, MAX_HOLDOUT_SIZE = 64, 2048
_MAX_HOLDOUT_FRACTION = 0.05
_SHORTLIST_SIZE = 200
_PRIOR_STRENGTH = 4.0  # in samples, at the network's score alone
_MAX_REPEAT_SAMPLES = 20_000

logger = getLogger(__name__)


class EnsembleFitter:
    """A network memorizes its training targets, so on them the features would get no weight.

    Attributes:
        holdout: the targets to fit on, each the last training interaction of its user.
        interactions: a copy in which `holdout` is not in training. The network trains on this.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        train: InteractionDataset,
        build_batch: Callable[[Interaction], Batch],
        seed: int,
        skip_log_level: int,
    ) -> None:
        self._ensemble, self._train, self._build_batch = ensemble, train, build_batch
        self._weight_names = list(ensemble.get_weights())[1:]
        interactions = train.data.interactions
        for name, reason in ensemble.skip_reasons.items():
            logger.log(skip_log_level, "The ensemble feature `%s` is not used: %s", name, reason)
        counts = np.bincount(interactions.users[interactions.in_training], minlength=interactions.n_users)
        users = np.flatnonzero(counts >= 3)
        size = min(MAX_HOLDOUT_SIZE, len(users), int(_MAX_HOLDOUT_FRACTION * len(train))) if self._weight_names else 0
        if size < MIN_HOLDOUT_SIZE and self._weight_names:
            message = "`evidence` is disabled: %d holdout interactions are available to fit the ensemble weights; "
            logger.log(skip_log_level, message + "the minimum is %d", size, MIN_HOLDOUT_SIZE)
            size = 0
        users = np.random.default_rng(seed).choice(users, size, replace=False)
        users = users[np.argsort(counts[users], kind="stable")]  # similar lengths share a batch
        self.holdout = interactions.offsets[users] + counts[users] - 1
        self.interactions = replace(interactions, splits=interactions.splits.copy())
        self.interactions.splits[self.holdout] = VALID

    @cached_property
    def _features(self) -> dict[str, EnsembleFeature]:
        inputs = replace(self._ensemble.inputs, interactions=self.interactions)
        return {name: FEATURES[name](inputs) for name in {name.partition(":")[0] for name in self._weight_names}}

    @torch.no_grad()
    def fit(self, create_network_scorer: Callable[[], BatchScorer]) -> None:
        """The network must be in evaluation mode."""
        ensemble, train = self._ensemble, self._train
        if ensemble.repeat_fallback and not ensemble.repeat_fallback.rates.any():
            samples = train[:: -(-len(train) // _MAX_REPEAT_SAMPLES)].to(ensemble.network.device)
            ensemble.repeat_fallback.fit(self._build_batch(samples), samples[train.iid_field])
        if not len(self.holdout):
            return
        scorer, batch_size = create_network_scorer(), get_eval_batch_size(self.interactions.n_items)
        batches = np.split(self.holdout, range(batch_size, len(self.holdout), batch_size))
        shortlists = [self._retrieve_shortlists(scorer, targets) for targets in batches]
        targets, scores, items = (torch.cat(tensors) for tensors in zip(*shortlists, strict=True))
        if len(targets):  # none if the network retrieves no target, or gives NaN, which evaluation reports
            target_index = (items == train.columns[train.iid_field][targets, None]).int().argmax(1)
            features = self._compute_features(targets.numpy(), scores.nan_to_num(neginf=0.0), items)
            values = fit_conditional_logit(features, scores > -torch.inf, target_index)
            for name, value in zip(["network", *self._weight_names], values, strict=True):
                ensemble.get_buffer(name).copy_(value)
            ensemble.create_combiner()  # counts all training interactions now, so that this is not timed as validation

    def _retrieve_shortlists(self, scorer: BatchScorer, targets: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """Return the R targets that are in the network's top C, with those [R, C] scores and items."""
        interactions = self._train.data.interactions
        samples = self._train.build_samples(targets).to(self._ensemble.network.device)
        scores = scorer(self._build_batch(samples), None).float().cpu()
        scores.masked_fill_(torch.from_numpy(~interactions.is_warm_item), -torch.inf)
        if not interactions.has_repeats:  # not exclude_seen, as no key of the evaluation changes what is learned
            scores[interactions.gather_seen_items(targets)] = -torch.inf
        top_scores, items = scores.topk(min(_SHORTLIST_SIZE, interactions.n_items))
        is_hit = ((items == torch.from_numpy(interactions.items[targets, None])) & top_scores.isfinite()).any(1)
        return torch.from_numpy(targets)[is_hit], top_scores[is_hit], items[is_hit]

    def _compute_features(self, targets: np.ndarray, scores: Tensor, items: Tensor) -> Tensor:
        """[R, C, K]: what each weight multiplies."""
        batch, columns = self._build_batch(self._train.build_samples(targets)), [scores]
        for feature_name, _, weight_name in (name.partition(":") for name in self._weight_names):
            feature = self._features[feature_name]
            one_hot = torch.tensor([float(name == weight_name) for name in feature.weight_names])
            columns.append(feature.create_scorer(one_hot)(batch, items))
        return torch.stack(columns, dim=-1)


def fit_conditional_logit(features: Tensor, valid_mask: Tensor, target_index: Tensor) -> Tensor:
    """Fit a softmax over [R, C, K] features to the [R] targets, with a Gaussian prior at the first feature alone."""
    target_features = features[torch.arange(len(target_index)), target_index]
    features = (features.double() - target_features[:, None]) * valid_mask[:, :, None]
    scales = features.square().mean((0, 1)).sqrt().clamp(min=1e-6)
    features /= scales
    prior_mean = torch.eye(len(scales))[0] * scales
    # The network's weight may move by its own magnitude.
    precision = _PRIOR_STRENGTH / torch.where(prior_mean > 0, prior_mean, 1).square()

    def compute_loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.from_numpy(point)
        logits = (features @ weights).masked_fill_(~valid_mask, -torch.inf)
        loss = logits.logsumexp(1).sum() + precision @ (weights - prior_mean).square() / 2
        gradient = logits.softmax(1).flatten() @ features.flatten(0, 1) + precision * (weights - prior_mean)
        return loss.item() / len(target_index), gradient.numpy() / len(target_index)

    result = minimize(compute_loss_and_gradient, prior_mean.numpy(), jac=True, method="BFGS", options={"gtol": 1e-4})
    return torch.from_numpy(result.x) / scales
