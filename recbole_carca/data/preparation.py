"""Turn atomic files into `PreparedData`: load, filter, sort, split and encode."""

from dataclasses import replace
from logging import getLogger
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from recbole_carca.config.groups import FeatureConfig
from recbole_carca.config.run_config import PreparationConfig
from recbole_carca.data.atomic_file import validate_file_size
from recbole_carca.data.feature_encoding import EncodedFeature, encode_column, encode_vectors
from recbole_carca.data.filtering import filter_interactions
from recbole_carca.data.interactions import EXCLUDED, TEST, InteractionLog, argsort_ids
from recbole_carca.data.loading import Tables, load_tables
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.data.ratings import find_outlier_ratings, resolve_rating_threshold
from recbole_carca.data.review_features import compute_review_embeddings
from recbole_carca.data.splitting import assign_splits, exclude_outlier_users
from recbole_carca.data.tie_order import has_sorted_ties
from recbole_carca.data.time_units import read_timestamps
from recbole_carca.data.vector_file import MAX_BYTES as MAX_VECTOR_BYTES
from recbole_carca.errors import InputError
from recbole_carca.utils.files import compute_file_digest
from recbole_carca.utils.paths import find_dataset
from recbole_carca.utils.timestamps import find_outlier_timestamps

MAX_TOKENS_PER_VALUE = 64
MAX_ITEMS = 5_000_000

logger = getLogger(__name__)


def prepare_data(config: PreparationConfig) -> PreparedData:
    """Every statistic that an encoder uses comes from training interactions."""
    source, features = config.data, config.features
    directory = find_dataset(source.dataset, config.data_path)
    file_digests = compute_data_digests(directory, source.dataset)
    rating_field = features.RATING_FIELD if config.liked_rating is not None else None
    context_keys = {name: key for key in ("context_fields", "request_fields") for name in getattr(features, key)}
    tables = load_tables(
        directory,
        source,
        features,
        context_columns=context_keys,
        review_field=config.review_field,
        optional_columns=[rating_field] if rating_field else [],
        filter_columns=source.val_interval or (),
        drop_missing_users=bool(source.filter_outliers),
    )
    times, time_unit = read_timestamps(tables.interactions[source.TIME_FIELD], source.time_unit, tables.inter_file)
    if config.split.TS and time_unit == "order":
        raise InputError(f"A split by time needs dates, and {source.TIME_FIELD} is an order. Set time_unit if not.")
    rows = (
        _drop_outlier_dates(tables, times) if source.filter_outliers and time_unit != "order" else tables.interactions
    )
    outlier_count = tables.missing_user_count + len(times) - len(rows)
    rows = filter_interactions(replace(tables, interactions=rows), source)
    if len(rows) < len(times):
        times = times[tables.interactions.index.searchsorted(rows.index)]
    users, user_tokens = _assign_ids(rows[source.USER_ID_FIELD])
    items, item_tokens = _assign_ids(rows[source.ITEM_ID_FIELD])
    if len(item_tokens) - 1 > MAX_ITEMS:
        hint = 'Check ITEM_ID_FIELD, or drop rare items with --item_inter_num_interval="[5,inf)"'
        raise InputError(f"{source.dataset} has {len(item_tokens) - 1:,} items; the limit is {MAX_ITEMS:,}. {hint}.")

    item_rows = _align_items(tables, source.ITEM_ID_FIELD, item_tokens)
    item_values = item_rows[[name for name in item_rows if tables.item_types[name] != "float_seq"]]
    shuffle_ties = source.shuffle_ties is True
    if source.shuffle_ties == "auto":
        indices, groups = _group_non_test_rows(users, times, config)
        shuffle_ties = has_sorted_ties(users[indices], items[indices], times[indices], groups, item_tokens, item_values)
        finding = "follow a fixed sort of the items, and are shuffled" if shuffle_ties else "keep the file's order"
        logger.info("shuffle_ties: auto: interactions with equal timestamps %s", finding)
    order = _sort_interactions(users, times, config.split_seed if shuffle_ties else None)
    users, items, times = users[order], items[order], times[order]
    splits = assign_splits(users, times, config.split, config.split_seed)
    interactions = InteractionLog(users, items, times, splits, len(user_tokens), len(item_tokens))
    if source.filter_outliers:
        interactions = exclude_outlier_users(interactions, config.split)
    if len(excluded_users := users[interactions.splits == EXCLUDED]):
        message = "%d interactions of outlier users, probably bots, are excluded from training and evaluation: %s"
        logger.warning(message, len(excluded_users), ", ".join(user_tokens[np.unique(excluded_users)[:5]]))
        outlier_count += len(excluded_users)
    logger.info(
        "%s: %d users, %d items, %d interactions; %.1f%% of training interactions are repeats",
        *(source.dataset, len(user_tokens) - 1, len(item_tokens) - 1, len(users), 100 * interactions.repeat_fraction),
    )
    arrays = {source.USER_ID_FIELD: users, source.ITEM_ID_FIELD: items, source.TIME_FIELD: times}
    rows, types = rows.drop(columns=list(arrays)).iloc[order], dict(tables.interaction_types)

    attributes = {
        name: _encode_feature(
            values, tables.item_types[name], interactions.is_warm_item[1:], features, "Attribute"
        ).prepend_padding_row()
        for name, values in item_rows.items()
    }
    if config.review_field and config.review_size:
        attributes[config.review_field] = _encode_reviews(rows[config.review_field], config, interactions)
    context = {
        name: _encode_feature(rows[name], types[name], interactions.in_training, features, "Context")
        for name in context_keys
    }
    arrays |= {name: convert_to_column(name, feature) for name, feature in context.items()}
    # Other float columns are named in load_col, for a built-in model.
    arrays |= {
        name: rows[name].to_numpy(np.float32) for name in sorted(rows) if name not in arrays and types[name] == "float"
    }
    feedback_field = liked_rating = None
    if rating_field and config.liked_rating is not None and rating_field in rows:
        if types[rating_field] != "float":
            hint = f"Write {rating_field}:float in the header, or set --RATING_FIELD=null"
            raise InputError(f"Ratings must be numbers. {hint}.")
        ratings = rows[rating_field].to_numpy()
        training_ratings = ratings[interactions.in_training]
        is_outlier = find_outlier_ratings(training_ratings, users[interactions.in_training])
        if source.filter_outliers and config.liked_rating == "auto" and is_outlier.any():
            logger.warning("liked_rating: auto ignores %d ratings outside the other users' scale", is_outlier.sum())
            training_ratings, outlier_count = training_ratings[~is_outlier], outlier_count + int(is_outlier.sum())
        liked_rating = resolve_rating_threshold(training_ratings, config.liked_rating)
        feedback_field = f"{rating_field}:disliked"  # no file can have a column of this name
        arrays[feedback_field], types[feedback_field] = (ratings < liked_rating).astype(np.float32), "float"
    return PreparedData(
        interactions=interactions,
        user_tokens=user_tokens,
        item_tokens=item_tokens,
        columns={name: torch.from_numpy(np.require(array, requirements=["C", "W"])) for name, array in arrays.items()},
        column_types={name: types[name] for name in arrays},
        item_types=tables.item_types,
        attributes=attributes,
        context=context,
        time_unit=time_unit,
        shuffle_ties=shuffle_ties,
        file_digests=file_digests,
        negative_feedback_field=feedback_field,
        liked_rating=liked_rating,
        item_values=item_values,
        outlier_count=outlier_count,
        directory=directory.resolve(),
    )


def compute_data_digests(directory: Path, dataset: str) -> dict[str, str]:
    files = [file for file in sorted(directory.iterdir()) if file.name.startswith(f"{dataset}.")]
    files = [file for file in files if file.suffix in (".inter", ".item", ".npz")]
    for file in files:
        validate_file_size(file, MAX_VECTOR_BYTES if file.suffix == ".npz" else None)
    return {file.name: compute_file_digest(file) for file in files}


def convert_to_column(name: str, feature: EncodedFeature) -> np.ndarray:
    """Return [E] or [E, K] token ids, or [E, W + 1] dense features whose last one marks a missing value."""
    if feature.dense_features.shape[1]:
        return np.hstack([feature.dense_features, feature.tokens[:, 1].toarray()])
    if truncated_count := int((np.diff(feature.tokens.indptr) > MAX_TOKENS_PER_VALUE).sum()):
        logger.info("Context %s: %d values are truncated to %d tokens", name, truncated_count, MAX_TOKENS_PER_VALUE)
    tokens = feature.pad_tokens(MAX_TOKENS_PER_VALUE)
    return tokens[:, 0] if tokens.shape[1] == 1 else tokens


def _drop_outlier_dates(tables: Tables, times: np.ndarray) -> pd.DataFrame:
    rows, is_outlier = tables.interactions, find_outlier_timestamps(times)
    if not is_outlier.any():
        return rows
    message = "%s: dropped %d interactions with an outlier date, the first on line %d"
    logger.warning(message, tables.inter_file.path.name, is_outlier.sum(), rows.index[is_outlier.argmax()])
    return rows[~is_outlier]


def _assign_ids(raw_ids: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Number the raw ids from 1 in sorted order, so that nothing depends on how the file interleaves users."""
    codes, unique = pd.factorize(raw_ids)
    tokens = unique.tolist()
    order = sorted(range(len(tokens)), key=tokens.__getitem__)  # four times as fast as pandas or NumPy
    return (np.argsort(order) + 1)[codes], np.array(["[PAD]", *(tokens[index] for index in order)], dtype=object)


def _sort_interactions(users: np.ndarray, times: np.ndarray, shuffle_seed: int | None) -> np.ndarray:
    """Return the order by user and time. Ties keep the file's order unless there is a `shuffle_seed`."""
    tie_keys = [] if shuffle_seed is None else [np.random.default_rng(shuffle_seed).random(len(times))]
    by_time = np.lexsort([*tie_keys, times])
    return by_time[argsort_ids(users[by_time])]


def _group_non_test_rows(
    users: np.ndarray, times: np.ndarray, config: PreparationConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted rows that are not test interactions with or without a shuffle, and their tie groups."""
    order = _sort_interactions(users, times, None)
    is_test = assign_splits(users[order], times[order], config.split, config.split_seed) == TEST
    starts_group = np.append(True, (np.diff(times[order]) != 0) | (np.diff(users[order]) != 0))
    if (np.diff(is_test) & ~starts_group[1:]).any():  # a shuffle would move other rows to the test positions
        is_test |= np.isin(order, _sort_interactions(users, times, config.split_seed)[is_test])
    # A skipped row ends its group, as the rows around it are not adjacent.
    return order[~is_test], (starts_group | is_test).cumsum()[~is_test]


def _encode_feature(
    values: pd.Series, column_type: str, training_mask: np.ndarray, config: FeatureConfig, role: str
) -> EncodedFeature:
    bin_count = config.number_bins if config.number_encoding == "binned" else None
    feature = encode_column(values, column_type, training_mask, bin_count, config.min_token_count)
    logger.info("%s %s: %s", role, values.name, feature.summary)
    return feature


def _align_items(tables: Tables, id_field: str, item_tokens: np.ndarray) -> pd.DataFrame:
    """Return the item columns, with a row for each item id from 1."""
    tokens = item_tokens[1:]
    if tables.items is None:
        return pd.DataFrame(index=range(len(tokens)))
    items = tables.items.set_index(id_field)
    if unlisted := sorted(set(tokens) - set(items.index)):
        examples = ", ".join(unlisted[:5])
        logger.warning("%d items have no row in the .item file, so no attributes: %s", len(unlisted), examples)
    if unused_count := len(items) - (len(tokens) - len(unlisted)):
        logger.info("%d items of the .item file have no interaction, and are not candidates", unused_count)
    return items.reindex(tokens).reset_index(drop=True)


def _encode_reviews(reviews: pd.Series, config: PreparationConfig, interactions: InteractionLog) -> EncodedFeature:
    items, texts = interactions.items[interactions.in_training], reviews.to_numpy()[interactions.in_training]
    embeddings = compute_review_embeddings(items, texts, interactions.n_items, config.review_size, config.review_seed)
    feature = encode_vectors(embeddings[1:], interactions.is_warm_item[1:])
    logger.info("Attribute %s: %s", reviews.name, feature.summary)
    return feature.prepend_padding_row()
