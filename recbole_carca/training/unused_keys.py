"""Find the config keys that differ from their defaults and have no effect on a training run."""

from collections.abc import Iterator
from logging import getLogger
from pathlib import Path

from recbole.data.dataloader import UserDataLoader

from recbole_carca.config.loader import read_defaults
from recbole_carca.config.run_config import RunConfig
from recbole_carca.models.baselines import Pop
from recbole_carca.models.config import UnusedKeyRule
from recbole_carca.models.recbole_adapters import get_adapter, is_closed_form
from recbole_carca.training.job import TrainingJob

_DETERMINISTIC_MODELS = ("ADMMSLIM", "EASE", "ItemKNN")
_GRADIENT_DESCENT_KEYS = (
    "epochs train_batch_size learner learning_rate weight_decay clip_grad_norm train_neg_sample_args enable_amp "
    "enable_scaler stopping_step max_train_minutes shuffle worker"
)

logger = getLogger(__name__)


def warn_about_unused_keys(config: RunConfig, job: TrainingJob, run_path: Path) -> None:
    if reasons := find_unused_keys(config, job, run_path):
        lines = "".join(f"\n  {key}: {reason}" for key, reason in sorted(reasons.items()))
        logger.warning("These keys have no effect on this run of %s:%s", config.spec.name, lines)


def find_unused_keys(config: RunConfig, job: TrainingJob, run_path: Path) -> dict[str, str]:
    """Return the reason for each such key of `config`, which is the job's config before `auto` was resolved."""
    values, (defaults, _) = config.to_dict(), read_defaults(config.spec)
    auto_values = config.model.get_auto_values(job.data) if config.spec.is_native else {}  # as exported
    changed_keys = {
        key
        for key in config.explicit_keys & values.keys()
        if values[key] not in (defaults.get(key), auto_values.get(key, defaults.get(key)))
    }
    reasons: dict[str, str] = {}
    for applies, keys, reason in _list_rules(job, run_path):
        if applies:
            reasons = dict.fromkeys(changed_keys.intersection(keys.split()), reason) | reasons  # the first rule wins
    return reasons


def _list_rules(job: TrainingJob, run_path: Path) -> Iterator[UnusedKeyRule]:
    config, model, data = job.config, job.model, job.data
    metrics = {metric.lower() for metric in config.evaluation.metrics}
    is_cpu, is_count_baseline = config.device.type == "cpu", isinstance(model, Pop)
    ignores_context = config.spec.is_builtin or is_count_baseline  # a user's class may read any column of a batch
    has_features = getattr(model, "attribute_names", None) or (data.context and not ignores_context)
    reads_ratings, rating_field = config.preparation.liked_rating is not None, config.features.RATING_FIELD
    is_in_checkpoint_dir = run_path.is_relative_to(Path(config.runtime.checkpoint_dir).expanduser())
    yield from [
        (True, "valid_metric_bigger", "it is derived from valid_metric"),
        (True, "repeatable", "exclude_seen decides whether seen items are candidates"),
        (True, "LABEL_FIELD NEG_PREFIX LIST_SUFFIX ITEM_LIST_LENGTH_FIELD", "it only names an internal column"),
        (get_adapter(config.spec).pretraining_stages, "train_stage save_step", "all stages run, in memory"),
        (is_cpu, "reproducibility enable_scaler", "no GPU is used"),
        (is_cpu and config.runtime.gpu_id, "gpu_id", "no GPU is used"),
        (not is_in_checkpoint_dir, "checkpoint_dir", "run_dir is set"),
        ("tailpercentage" not in metrics, "tail_ratio", "metrics does not include TailPercentage"),
        (metrics == {"gauc"}, "topk", "GAUC has no cutoff"),
        (not config.training.eval_step, "stopping_step", "eval_step is 0, so nothing is validated"),
        (is_closed_form(model), _GRADIENT_DESCENT_KEYS, "the model is not trained by gradient descent"),
        (is_closed_form(model) and config.training.eval_step, "eval_step", "the model has one epoch"),
        (is_count_baseline or config.spec.name in _DETERMINISTIC_MODELS, "seed", "the model is deterministic"),
        (isinstance(job.train_data, UserDataLoader), "train_neg_sample_args shuffle", "batches are shuffled users"),
        (not job.train.has_histories or type(model) is Pop, "MAX_ITEM_LIST_LENGTH", "the model reads no history"),
        (ignores_context, "time_context context_fields request_fields", "the model reads no time or context"),
        (not has_features, "number_bins min_token_count seq_len", "no attributes or context are used"),
        (not has_features and ignores_context, "number_encoding", "no attributes or context are used"),
        (config.features.number_encoding == "continuous", "number_bins", "number_encoding is continuous"),
        (not (reads_ratings or hasattr(model, "RATING")), "RATING_FIELD", "the model reads no ratings"),
        (reads_ratings and rating_field and data.liked_rating is None, "RATING_FIELD", "there is no such column"),
        (data.liked_rating is None, "liked_rating", "no rating column is loaded"),
    ]
    if config.spec.is_native:
        options, time_context, skip_reasons = config.model, model.time_context, model.ensemble.skip_reasons
        warm_item_count = data.interactions.is_warm_item.sum()
        samples_all_items = options.negative_sampling == "popularity" and options.n_negatives >= warm_item_count
        yield from [
            (True, "enable_scaler", "bfloat16 needs no gradient scaler"),
            (not model.attribute_names, "feature_attention", "no attributes are used"),
            (not model.attribute_names and options.id_dropout_prob, "id_dropout_prob", "no attributes are used"),
            (skip_reasons and skip_reasons.keys() == {*options.evidence}, "evidence", "; ".join(skip_reasons.values())),
            (not data.attributes and not options.review_field, "use_attributes", "the data has no attributes"),
            (time_context != options.time_context, "time_context", f"this model and data use {time_context}"),
            (not config.training.learner.startswith("adam"), "adam_beta2 adam_epsilon", "learner is not Adam"),
            *options.list_unused_key_rules(),
            (samples_all_items, "negative_sampling", "n_negatives covers all items"),
        ]
    unread_keys = config.recbole_values.keys() - job.train.config.read_keys - {"warm_up_step"}  # NCL reads it later
    yield True, " ".join(unread_keys), "neither the model nor its trainer reads it"
