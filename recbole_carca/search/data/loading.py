"""Load a directory of atomic files as a catalog and a rating log."""

from logging import getLogger

import numpy as np
import pandas as pd

from recbole_carca.data.atomic_file import AtomicFile
from recbole_carca.data.loading import find_typed_column, load_tables
from recbole_carca.errors import InputError
from recbole_carca.search.config import MAX_ABS_RATING, SearchConfig
from recbole_carca.search.data.catalog import SearchCatalog, build_catalog
from recbole_carca.search.data.ratings import RatingLog
from recbole_carca.utils.paths import find_dataset

MAX_ITEMS = 200_000
MAX_RATINGS = 20_000_000

logger = getLogger(__name__)


def load_ratings(config: SearchConfig) -> tuple[SearchCatalog, RatingLog]:
    """The catalog is the union of both files' items. Duplicate (user, item) ratings keep the latest."""
    directory = find_dataset(config.dataset, config.data_path)
    user, item, time, rating = config.USER_ID_FIELD, config.ITEM_ID_FIELD, config.TIME_FIELD, config.RATING_FIELD
    tables = load_tables(
        directory,
        config,
        config,
        review_field=config.review_field,
        optional_columns=[rating],
        drop_missing_users=config.filter_outliers,
    )
    find_typed_column(tables.inter_file, rating, "RATING_FIELD", "float")
    interactions = tables.interactions.astype({user: object, item: object})

    item_table = pd.DataFrame(index=pd.Index([])) if tables.items is None else tables.items.set_index(item)
    item_ids = item_table.index.union(interactions[item].unique()).sort_values()
    for count, limit, unit in ((len(item_ids), MAX_ITEMS, "items"), (len(interactions), MAX_RATINGS, "interactions")):
        if count > limit:
            raise InputError(f"{directory} has {count:,} {unit}; the maximum for search is {limit:,}. Use a subset.")
    interactions = _filter_ratings(interactions, tables.inter_file, config)
    interactions = interactions.sort_values([user, time], kind="stable")
    if (duplicate_mask := interactions.duplicated([user, item], keep="last")).any():
        logger.info("Dropped %d duplicate (user, item) ratings; the latest of each is kept", duplicate_mask.sum())
    interactions = interactions[~duplicate_mask]
    users, user_ids = pd.factorize(interactions[user], sort=True)
    rating_log = RatingLog(
        user_ids=user_ids,
        users=users,
        items=item_ids.get_indexer(interactions[item]),
        values=interactions[rating].to_numpy(np.float64),
        reviews=interactions[config.review_field].to_numpy() if config.review_field else None,
    )
    logger.info("%s: %d users, %d items, %d ratings", config.dataset, len(user_ids), len(item_ids), len(interactions))
    return build_catalog(
        item_table.reindex(item_ids), tables.item_types, config.title_field, config.max_tags
    ), rating_log


def _filter_ratings(interactions: pd.DataFrame, inter_file: AtomicFile, config: SearchConfig) -> pd.DataFrame:
    values, scale = interactions[config.RATING_FIELD], config.rating_scale
    if values.isna().all():
        raise InputError(
            f"{inter_file.path}: the column {values.name!r} is empty. Set RATING_FIELD to a rating column."
        )
    if values.isna().any():
        logger.info("Dropped %d interactions without a rating", values.isna().sum())
    low, high = scale or (-MAX_ABS_RATING, MAX_ABS_RATING)
    if (out_of_range := (values < low) | (values > high)).any():
        line = out_of_range.idxmax()
        hint = "Correct it, or widen rating_scale." if scale else "Correct it."
        raise inter_file.make_error(line, f"the rating {values[line]:g} is not between {low:g} and {high:g}. {hint}")
    return interactions[values.notna()]
