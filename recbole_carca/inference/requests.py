"""Turn users, item lists and history files into samples in the layout that evaluation gives a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from logging import getLogger
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.interaction import Interaction

from recbole_carca.data.feature_encoding import encode_request_values
from recbole_carca.data.interactions import InteractionLog, expand_ranges
from recbole_carca.data.preparation import convert_to_column
from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.data.splitting import exclude_outlier_users
from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.inference.catalog import ItemCatalog
from recbole_carca.inference.histories import read_histories
from recbole_carca.inference.inputs import convert_to_token, convert_to_tokens, warn_of_unknown_ids
from recbole_carca.inference.timestamps import TimestampLike, TimestampParser
from recbole_carca.models.factory import ModelBundle
from recbole_carca.nn.context import includes_time_context

logger = getLogger(__name__)


@dataclass
class Requests:
    """R requests. The history of each is the rows of `columns` from its start up to its end."""

    dataset: InteractionDataset
    users: np.ndarray  # [R] raw ids
    columns: Mapping[str, torch.Tensor]
    starts: np.ndarray  # [R]
    ends: np.ndarray  # [R]
    fields: dict[str, torch.Tensor]  # [R, ...]: the time and `request_fields`; the user too, if all are known
    is_live: bool = False  # see `Batch`

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def build_samples(self, rows: np.ndarray) -> Interaction:
        histories = self.dataset.gather_histories(self.columns, self.ends[rows], self.lengths[rows])
        return Interaction({name: values[rows] for name, values in self.fields.items()} | histories)

    def gather_seen_items(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """List these requests' whole histories, as the index into `rows` and the item."""
        row_indices, indices = expand_ranges(self.starts[rows], self.ends[rows])
        return row_indices, self.columns[self.dataset.iid_field].numpy()[indices]


class RequestParser:
    def __init__(self, bundle: ModelBundle, catalog: ItemCatalog) -> None:
        config, model, dataset, _, _ = bundle
        self._config, self._dataset, self._data, self._catalog = config, dataset, dataset.data, catalog
        self._uses_request_time = config.spec.is_native and includes_time_context(model.time_context, "request")
        self._timestamps = TimestampParser(dataset.data)
        self._user_field, self._item_field, self._time_field = dataset.uid_field, dataset.iid_field, dataset.time_field
        self._column_types = {self._user_field: "token", self._item_field: "token"}
        self._column_types |= {name: self._data.column_types[name] for name in self._data.context}
        if self._data.negative_feedback_field and config.features.RATING_FIELD:
            self._column_types[config.features.RATING_FIELD] = "float"

    def parse_requests(
        self,
        user: str | Sequence[str] | None,
        items: Sequence[str] | None,
        times: Sequence[TimestampLike] | None,
        histories: str | Path | pd.DataFrame | None,
        at: TimestampLike | None,
        context: Mapping[str, Any],
    ) -> Requests:
        """Take the arguments of `Recommender.recommend`."""
        if sum(source is not None for source in (user, items, histories)) != 1:
            raise InputError("Give one of a user, a list of items, or a file of histories.")
        if times is not None and (items is None or len(convert_to_tokens(items)) != len(times)):
            raise InputError("Give times only with items, and one for each.")
        if user is None and not self._dataset.has_histories:
            raise InputError(f"{self._config.spec.name} reads no history, so it needs a known user.")
        if at is not None and not self._uses_request_time:
            logger.warning("%s does not use the request time: `at` only cuts the history", self._config.spec.name)
        if context and not self._config.spec.is_native:
            logger.warning("%s reads no request_fields: `context` has no effect", self._config.spec.name)
        parse_time = self._timestamps.parse_value
        request_time = None if at is None else float(self._timestamps.round_times(np.array(parse_time(at))))
        if user is not None:
            requests = self._lookup_histories(convert_to_tokens(user))
        elif items is not None:
            rows = pd.DataFrame({self._item_field: convert_to_tokens(items), self._user_field: ""})
            if times is not None:
                rows[self._time_field] = np.array([parse_time(time) for time in times])
            requests = self._encode_histories(np.array([""], object), rows, request_time)
        else:
            assert histories is not None
            rows = read_histories(histories, self._config.data, self._column_types, self._timestamps)
            requests = self._encode_histories(rows[self._user_field].unique(), rows, request_time)
        self._set_request_times(requests, request_time)
        requests.fields |= self._encode_request_fields(context, len(requests.users))
        return requests

    @cached_property
    def inlier_interactions(self) -> InteractionLog:
        """The source of statistics. A format 1 run has its bots among the training interactions."""
        return exclude_outlier_users(self._data.interactions, self._config.evaluation.eval_args.split)

    @cached_property
    def _default_gap(self) -> float:
        """The first quartile of the training gaps. Longer gaps flatten a model's scores, and rank worse on average."""
        gaps = self.inlier_interactions.compute_training_gaps()
        return float(np.quantile(gaps, 0.25, method="lower")) if len(gaps) else 0.0

    @cached_property
    def _history_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """[n_users] starts and ends of the stored histories, without the outlier timestamps at either end."""
        interactions, timestamps = self._data.interactions, self._timestamps
        early_counts, late_counts = (
            np.bincount(interactions.users[mask], minlength=interactions.n_users)
            for mask in (interactions.times < timestamps.start_time, interactions.times > timestamps.end_time)
        )
        return interactions.offsets[:-1] + early_counts, interactions.offsets[1:] - late_counts

    def _lookup_histories(self, users: np.ndarray) -> Requests:
        ids, (starts, ends) = self._lookup_user_ids(users), self._history_bounds
        warn_of_unknown_ids("user", users[ids == 0], "with no history")
        fields = {self._user_field: torch.from_numpy(ids)}
        return Requests(self._dataset, users, self._dataset.columns, starts[ids], ends[ids], fields)

    def _lookup_user_ids(self, users: np.ndarray) -> np.ndarray:
        return np.array([self._data.user_ids.get(user, 0) for user in users], np.int64)

    def _encode_histories(self, users: np.ndarray, rows: pd.DataFrame, request_time: float | None) -> Requests:
        """The time column of `rows`, if any, is parsed already."""
        has_times = self._time_field in rows
        if has_times and (is_outlier := self._timestamps.find_outliers(rows[self._time_field].to_numpy())).any():
            logger.warning("%d interactions have outlier timestamps, and are left out", is_outlier.sum())
            rows = rows[~is_outlier]
        items = self._catalog.lookup_ids(rows[self._item_field])
        warn_of_unknown_ids("item", rows[self._item_field][items == 0], "left out of the history")
        user_indices = pd.Index(users).get_indexer(rows[self._user_field])
        order = np.lexsort([rows[self._time_field], user_indices] if has_times else [user_indices])
        order = order[items[order] > 0]
        rows, items, user_indices = rows.iloc[order], items[order], user_indices[order]
        offsets = np.searchsorted(user_indices, np.arange(len(users) + 1))
        if has_times:
            times = rows[self._time_field].to_numpy()
        else:  # evenly spaced, up to the request or the end of the run's data
            end_time = self._timestamps.end_time if request_time is None else request_time
            times = end_time - (offsets[user_indices + 1] - np.arange(len(rows))) * self._default_gap
        arrays = {self._item_field: items, self._time_field: self._timestamps.round_times(times)}
        for name in self._data.context:
            arrays[name] = self._encode_context(name, rows.get(name, pd.Series(np.nan, rows.index)))
        if self._data.negative_feedback_field and self._config.features.RATING_FIELD in rows:
            ratings = pd.to_numeric(rows[self._config.features.RATING_FIELD], errors="coerce").to_numpy()
            arrays[self._data.negative_feedback_field] = (ratings < self._data.liked_rating).astype(np.float32)
        columns = {name: column.new_zeros(len(items)) for name, column in self._dataset.columns.items()}
        columns |= {name: torch.tensor(array) for name, array in arrays.items()}
        ids = self._lookup_user_ids(users)
        fields = {self._user_field: torch.from_numpy(ids)} if ids.all() else {}
        return Requests(self._dataset, users, columns, offsets[:-1], offsets[1:], fields)

    def _set_request_times(self, requests: Requests, request_time: float | None) -> None:
        times, round_times = requests.columns[self._time_field].numpy(), self._timestamps.round_times
        requests.is_live = request_time is None
        if request_time is not None:
            row_indices, indices = expand_ranges(requests.starts, requests.ends)
            is_later = round_times(times[indices]) > request_time
            if is_later.any():
                logger.warning("%d interactions come after the request, and are left out", is_later.sum())
            requests.ends = requests.ends - np.bincount(row_indices[is_later], minlength=len(requests.ends))
        last_times, has_history = np.full(len(requests.ends), self._timestamps.start_time), requests.lengths > 0
        last_times[has_history] = times[requests.ends[has_history] - 1]
        # Not the system clock: a history that is years old as a whole is outside the training distribution.
        request_times = round_times(last_times + self._default_gap) if request_time is None else request_time
        requests.fields[self._time_field] = torch.from_numpy(np.maximum(request_times, last_times))

    def _encode_request_fields(self, context: Mapping[str, Any], request_count: int) -> dict[str, torch.Tensor]:
        names = {name.casefold(): name for name in self._config.features.request_fields}
        for name in context:
            if name.casefold() not in names:
                location = "(the run's request_fields do not hold it)"
                raise make_unknown_name_error("context", name, names.values(), location)
        values = {names[name.casefold()]: value for name, value in context.items()}
        fields = {}
        for name in names.values():
            column = torch.from_numpy(self._encode_context(name, pd.Series([values.get(name, np.nan)], dtype=object)))
            fields[name] = column.expand(request_count, *column.shape[1:])
        return fields

    def _encode_context(self, name: str, values: pd.Series) -> np.ndarray:
        column_type = self._data.column_types[name]

        def convert_value(value: Any) -> Any:
            if np.ndim(value) == 0 and (pd.isna(value) or value == ""):
                return np.nan
            if column_type in ("token", "float"):
                return convert_to_token(value) if column_type == "token" else float(value)
            elements = value.split(self._config.data.seq_separator) if isinstance(value, str) else list(value)
            return list(map(str, elements)) if column_type == "token_seq" else np.array(elements, np.float32)

        try:
            cells = pd.Series([convert_value(value) for value in values], name=name, dtype=object)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be of the type {column_type}: {error}.") from None
        return convert_to_column(name, encode_request_values(cells, self._data.context[name].state))
