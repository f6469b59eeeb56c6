"""The weighted sum of a network's score and the ensemble features."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from recbole_carca.ensemble.interface import FEATURES, BatchScorer, EnsembleFeature, FeatureInputs
from recbole_carca.ensemble.repeat_fallback import RepeatFallback
from recbole_carca.nn.batch import Batch

import_module("recbole_carca.ensemble.features")  # fills FEATURES

# (the network's scores, their batch, [B, C] candidates or None for the catalog) -> scores of the same shape
Combiner = Callable[[Tensor, Batch, Tensor | None], Tensor]


def list_feature_names() -> list[str]:
    """Return the valid values of `evidence`."""
    return [*FEATURES, RepeatFallback.name]


class Ensemble(nn.Module):
    """It returns the network's scores until it is fitted. No gradient reaches its weights.

    Each weight is a scalar buffer named "network" or "<feature>:<weight>". A loaded state brings its own set of
    weights, so a saved model keeps its features even if the rules for selecting them change.
    """

    network: Tensor

    def __init__(self, inputs: FeatureInputs) -> None:
        super().__init__()
        self.inputs = inputs
        self.register_buffer("network", torch.ones(()))
        self.repeat_fallback: RepeatFallback | None = None
        self.skip_reasons: dict[str, str] = {}
        self._features: dict[str, EnsembleFeature] = {}
        for name in dict.fromkeys(inputs.feature_names):
            if reason := FEATURES.get(name, RepeatFallback).get_skip_reason(inputs):
                self.skip_reasons[name] = reason
            elif name == RepeatFallback.name:
                self.repeat_fallback = RepeatFallback(inputs)
            else:
                for weight_name in FEATURES[name].get_weight_names(inputs):
                    self.register_buffer(f"{name}:{weight_name}", torch.zeros(()))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        for name in self.get_weights().keys() - {"network"}:
            delattr(self, name)
        for feature in self._list_feature_classes():
            for name in (f"{feature.name}:{weight_name}" for weight_name in feature.weight_names):
                if prefix + name in state:
                    self.register_buffer(name, torch.zeros_like(self.network))
        if f"{prefix}repeat_fallback.rates" not in state:
            self.repeat_fallback = None
        elif not self.repeat_fallback:
            self.repeat_fallback = RepeatFallback(self.inputs).to(self.network.device)
        super()._load_from_state_dict(state, prefix, *args)

    def get_weights(self) -> dict[str, Tensor]:
        """Return the buffers by name, with "network" first. Fitting writes to them in place."""
        return dict(self.named_buffers(recurse=False))

    def list_active_features(self) -> list[str]:
        """List the features that contribute to the scores."""
        return [*self._group_weights(), *([RepeatFallback.name] if self.repeat_fallback else [])]

    def create_combiner(self) -> Combiner:
        """Return a function that is valid while the weights stay as they are."""
        scorers = self._create_feature_scorers().values()

        def combine(scores: Tensor, batch: Batch, candidates: Tensor | None) -> Tensor:
            if scorers:
                scores = scores * self.network
                cpu_inputs = batch.cpu(), None if candidates is None else candidates.cpu()
                for scorer in scorers:
                    scores += scorer(*cpu_inputs).to(scores.device)
            return self.repeat_fallback(scores, batch, candidates) if self.repeat_fallback else scores

        return combine

    def decompose_score(self, score: Tensor, batch: Batch, candidate: Tensor) -> dict[str, float]:
        """Split the score of one request's [1, 1] candidate into components that sum to it."""
        components = {"network": (score * self.network).item()}
        for name, scorer in self._create_feature_scorers().items():
            components[name] = scorer(batch.cpu(), candidate.cpu()).item()
        if self.repeat_fallback:
            total = self.create_combiner()(score, batch, candidate).item()
            components[RepeatFallback.name] = total - sum(components.values())
        return components

    def _list_feature_classes(self) -> list[type[EnsembleFeature]]:
        """List all features in the order of `evidence`. Rounding depends on it, and a tensor file does not keep it."""
        return [FEATURES[name] for name in dict.fromkeys([*self.inputs.feature_names, *FEATURES]) if name in FEATURES]

    def _group_weights(self) -> dict[str, Tensor]:
        """Return the weights of each feature that has a non-zero one."""
        values = {name: weight.item() for name, weight in self.get_weights().items()}
        groups = {
            feature.name: torch.tensor([values.get(f"{feature.name}:{name}", 0.0) for name in feature.weight_names])
            for feature in self._list_feature_classes()
        }
        return {name: weights for name, weights in groups.items() if weights.any()}

    def _create_feature_scorers(self) -> dict[str, BatchScorer]:
        groups = self._group_weights()
        self._features |= {name: FEATURES[name](self.inputs) for name in groups if name not in self._features}
        return {name: self._features[name].create_scorer(weights) for name, weights in groups.items()}
