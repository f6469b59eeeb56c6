"""The search methods. Each is a surrogate model and a candidate generator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.search.candidate_generation import EDAGenerator, ExhaustiveGenerator, GeneticGenerator
from recbole_carca.search.data.features import SearchFeatures, UserBatch
from recbole_carca.search.models.base import Surrogate
from recbole_carca.search.models.baselines import CoRaters, ItemMean, Popularity, TagFrequencies, UserItemBias, UserMean
from recbole_carca.search.models.preference import PreferenceModel, PreferenceModelConfig
from recbole_carca.search.models.visible_layer import FeatureGroups

PRIMARY_METHOD = "AttentionRBM"


@dataclass(frozen=True)
class Method:
    surrogate: Callable[[UserBatch], Surrogate]
    candidate_generator: Callable[[Any], ExhaustiveGenerator] = ExhaustiveGenerator
    feature_groups: FeatureGroups | None = None  # None if the method uses no item features

    @property
    def needs_history(self) -> bool:
        return self.feature_groups is not None and not self.feature_groups.statistics

    def has_required_features(self, features: SearchFeatures) -> bool:
        groups = self.feature_groups
        return groups is None or groups.statistics or features.tags.shape[1] > 0 or bool(groups.text and features.text)


def _create_rbm_method(config: PreferenceModelConfig, generator: type[EDAGenerator] = EDAGenerator) -> Method:
    return Method(partial(PreferenceModel, model_config=config), generator, config.feature_groups)


_TAGS, _TAGS_AND_TEXT = FeatureGroups(), FeatureGroups(text=True)
_ALL_GROUPS = FeatureGroups(text=True, statistics=True, co_raters=True)
_FULL_MODEL = PreferenceModelConfig(
    _ALL_GROUPS, attention="residual", free_energy=True, contrast=True, contrastive_sampling=True
)

COMPARED_METHODS = {
    PRIMARY_METHOD: _create_rbm_method(_FULL_MODEL),
    "AtRBM-MsH": _create_rbm_method(PreferenceModelConfig(_TAGS_AND_TEXT, attention="paper")),
    "RBM-MsH": _create_rbm_method(PreferenceModelConfig(_TAGS_AND_TEXT)),
    "RBMAEDA": _create_rbm_method(PreferenceModelConfig(_TAGS)),
    "DRBM": _create_rbm_method(PreferenceModelConfig(_TAGS, contrast=True)),
    "RBMIGA": _create_rbm_method(PreferenceModelConfig(_TAGS), GeneticGenerator),
    "IEDA": Method(TagFrequencies, EDAGenerator, _TAGS),
    "CoRaters": Method(CoRaters),
    "ItemMean": Method(ItemMean),
    "UserItemBias": Method(UserItemBias),
    "Popularity": Method(Popularity),
    "Random": Method(UserMean),
}
ABLATIONS = {
    "NoAttention": _create_rbm_method(replace(_FULL_MODEL, attention="off")),
    "PaperAttention": _create_rbm_method(replace(_FULL_MODEL, attention="paper")),
    "NoContrast": _create_rbm_method(replace(_FULL_MODEL, contrast=False)),
    "NoText": _create_rbm_method(replace(_FULL_MODEL, feature_groups=replace(_ALL_GROUPS, text=False))),
    "NoCoRaters": _create_rbm_method(replace(_FULL_MODEL, feature_groups=replace(_ALL_GROUPS, co_raters=False))),
    "NoCommunity": _create_rbm_method(replace(_FULL_MODEL, feature_groups=_TAGS_AND_TEXT)),
}
METHODS = COMPARED_METHODS | ABLATIONS


def validate_method_name(name: str, config_key: str) -> None:
    if name not in METHODS:
        raise make_unknown_name_error("method", name, METHODS, f"in {config_key}")


def get_method(name: str, features: SearchFeatures) -> Method:
    if not METHODS[name].has_required_features(features):
        raise InputError(f"{name} needs categories in the .item file, and there are none. Choose another method.")
    return METHODS[name]
