"""Report the config keys that have no effect in a search or a replay."""

from collections.abc import Collection
from logging import getLogger

from recbole_carca.search.candidate_generation import ExhaustiveGenerator
from recbole_carca.search.config import SearchConfig, load_search_config
from recbole_carca.search.methods import METHODS

logger = getLogger(__name__)


def warn_unused_keys(config: SearchConfig, protocol: str | None, names: Collection[str], has_run_dir: bool) -> None:
    """`protocol` is None in a session, and `names` are the methods that run. Keys at their default are skipped."""
    methods = {name: METHODS[name] for name in names if name in METHODS}
    groups = {name: method.feature_groups for name, method in methods.items() if method.feature_groups}
    has_rbm, has_text = bool(groups.keys() - {"IEDA"}), any(group.text for group in groups.values())
    has_population = any(method.candidate_generator is not ExhaustiveGenerator for method in methods.values())
    is_used = {
        ("checkpoint_dir",): not has_run_dir,
        ("method",): protocol is None,
        ("methods", "min_history", "runs", "inner_split"): protocol is not None,
        ("train_share",): protocol == "static",
        ("generations",): protocol not in (None, "static"),
        ("population",): has_population and protocol != "static",
        ("hidden_size", "learning_rate", "epochs", "rating_map"): has_rbm,
        ("update_epochs", "refit_error"): has_rbm and protocol != "static",
        ("max_ratings",): has_rbm or "CoRaters" in names,
        ("prior_examples",): any(group.statistics for group in groups.values()),
        ("item_mean_shrinkage",): "ItemMean" in names,
        ("max_tags",): bool(groups),
        ("title_field",): bool(groups) or protocol is None,
        ("review_field",): has_text,
        ("review_size",): has_text and config.review_field is not None,
    }
    defaults, mode = load_search_config(None, None, None), f"the {protocol} replay" if protocol else "a search"
    unused_keys = [key for keys, is_needed in is_used.items() if not is_needed for key in keys]
    if changed_keys := [key for key in unused_keys if getattr(config, key) != getattr(defaults, key)]:
        logger.warning("No effect in %s with %s: %s", mode, ", ".join(methods), ", ".join(changed_keys))
