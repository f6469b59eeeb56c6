"""RecBole's data filters, vectorized. They log what they drop, and keep the order of tied interactions."""

from logging import getLogger
from typing import Any

import numpy as np
import pandas as pd
from recbole.data.dataset import Dataset

from recbole_carca.config.groups import DataConfig
from recbole_carca.config.schema import validate_interval
from recbole_carca.data.loading import Tables
from recbole_carca.errors import InputError

logger = getLogger(__name__)


def filter_interactions(tables: Tables, config: DataConfig) -> pd.DataFrame:
    """Apply the filters in RecBole's order."""
    steps = {
        "rm_dup_inter": _drop_duplicates,
        "val_interval": _filter_by_value,
        "filter_inter_by_user_or_item": _drop_unlisted_items,
        "user_inter_num_interval and item_inter_num_interval": _filter_by_count,
    }
    rows = tables.interactions
    for key, step in steps.items():
        row_count, rows = len(rows), step(rows, tables, config)
        if rows.empty:
            raise InputError(f"No interaction is left after {key}. Loosen it.")
        if len(rows) < row_count:
            logger.info("%s dropped %d of %d interactions", key, row_count - len(rows), row_count)
    return rows


def _drop_duplicates(rows: pd.DataFrame, tables: Tables, config: DataConfig) -> pd.DataFrame:
    if not config.rm_dup_inter:
        return rows
    by_time = rows.sort_values(config.TIME_FIELD, kind="stable")
    return by_time.drop_duplicates([config.USER_ID_FIELD, config.ITEM_ID_FIELD], keep=config.rm_dup_inter).sort_index()


def _filter_by_value(rows: pd.DataFrame, tables: Tables, config: DataConfig) -> pd.DataFrame:
    for name, allowed in (config.val_interval or {}).items():
        column_type = (tables.item_types | tables.interaction_types)[name]
        if name in rows:
            rows = rows[match_values(rows[name], column_type, allowed, "val_interval")]
        elif (items := tables.items) is not None:
            rejected = items[config.ITEM_ID_FIELD][~match_values(items[name], column_type, allowed, "val_interval")]
            rows = rows[~rows[config.ITEM_ID_FIELD].isin(rejected)]
    return rows


def match_values(values: pd.Series, column_type: str, allowed: Any, key: str) -> np.ndarray:
    """Return whether each of `values` is in an interval, for a float column, or in a list, for a token column."""
    try:
        if column_type == "float":
            return _match_intervals(values.to_numpy(), validate_interval(allowed))
        if column_type != "token" or not isinstance(allowed, list | tuple):
            raise ValueError("give an interval for a float column, or a list for a token column")
    except ValueError as error:
        raise InputError(f"{key}.{values.name}={allowed!r}: {error}.") from None
    return values.isin(allowed).to_numpy()


def _drop_unlisted_items(rows: pd.DataFrame, tables: Tables, config: DataConfig) -> pd.DataFrame:
    if not config.filter_inter_by_user_or_item or tables.items is None:
        return rows
    return rows[rows[config.ITEM_ID_FIELD].isin(tables.items[config.ITEM_ID_FIELD])]


def _filter_by_count(rows: pd.DataFrame, tables: Tables, config: DataConfig) -> pd.DataFrame:
    """k-core filtering: drop users and items until all that remain have a count in their interval."""
    fields = {
        config.USER_ID_FIELD: config.user_inter_num_interval,
        config.ITEM_ID_FIELD: config.item_inter_num_interval,
    }
    intervals = {field: interval for field, interval in fields.items() if interval}
    while intervals and len(rows):
        keep = np.ones(len(rows), dtype=bool)
        for field, interval in intervals.items():
            codes = rows[field].cat.codes.to_numpy()
            keep &= _match_intervals(np.bincount(codes), interval)[codes]
        if keep.all():
            break
        rows = rows[keep]
    return rows


def _match_intervals(values: np.ndarray, intervals: str) -> np.ndarray:
    parser = Dataset.__new__(Dataset)  # these two methods need only a logger
    parser.logger = logger
    return parser._within_intervals(values, parser._parse_intervals_str(intervals))
