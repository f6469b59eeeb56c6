"""One user's interactive search, with the data set's original ids."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from logging import getLogger
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from recbole_carca.artifacts.run_directory import RunDirectory
from recbole_carca.config.property_files import merge_layers, parse_values
from recbole_carca.errors import InputError
from recbole_carca.search.config import PropertyFiles, SearchConfig, load_search_config
from recbole_carca.search.data.features import SearchFeatures, UserBatch
from recbole_carca.search.data.loading import load_ratings
from recbole_carca.search.data.rating_statistics import NEW_USER
from recbole_carca.search.data.ratings import RatingBatch
from recbole_carca.search.engine import SearchEngine
from recbole_carca.search.methods import METHODS, get_method, validate_method_name
from recbole_carca.search.session.query import QueryIndex
from recbole_carca.search.session.session_log import Entry, QueryEntry, RatingEntry, RoundEntry, SessionLog, StartEntry
from recbole_carca.search.unused_keys import warn_unused_keys
from recbole_carca.utils.paths import find_dataset

MAX_REVIEW_CHARACTERS = 20_000

logger = getLogger(__name__)


@dataclass(frozen=True)
class Suggestion:
    item_id: str
    title: str
    attributes: str
    predicted_rating: float | None  # None if the method predicts no ratings


class SearchSession:
    """Recommends items in rounds and learns from their ratings. Create one with `start` or `resume`.

    Every call that changes the session is persisted before it returns, so there is nothing to close.
    All methods raise InputError for invalid input, and leave the session unchanged.

    Attributes:
        run_dir: the session's directory.
        query: the keywords that select the candidates.
        rounds: the number of rounds shown.
        shown: the latest round's suggestions.
        ratings: the ratings given in this session, by item id.
        scale: the lowest and highest rating, and `liked_rating`, the threshold for positive feedback.
    """

    def __init__(self, config: SearchConfig, user_id: str | None) -> None:
        validate_method_name(config.method, "method")
        self._catalog, rating_log = load_ratings(config)
        self._user = NEW_USER if user_id is None else int(rating_log.user_ids.get_indexer([user_id])[0])
        if user_id is not None and self._user < 0:
            raise InputError(
                f"{config.dataset} has no ratings by user {user_id!r}. Use an id such as {rating_log.user_ids[0]!r}, "
                "or omit --user to start without ratings."
            )
        training = rating_log.drop_outlier_users() if config.filter_outliers else rating_log
        self._features = SearchFeatures(training, self._catalog, config)
        self.scale, self.query, self.rounds = self._features.scale, "", 0
        self._method = get_method(config.method, self._features)
        self._index = QueryIndex(self._catalog)
        user_ratings = rating_log[rating_log.users == self._user].clip_values(self.scale.lowest, self.scale.highest)
        self._history = dict(zip(user_ratings.items.tolist(), user_ratings.values.tolist(), strict=True))
        self._n_fitted_ratings = 0  # the length of the history prefix that the engine is fitted to
        self._engine: SearchEngine | None = None
        self._match_mask = np.ones(len(self._catalog), dtype=bool)
        self._seen_mask = self._get_rated_mask()  # also the items shown since the query was set
        self.shown: list[Suggestion] = []
        self.ratings: dict[str, float] = {}
        self._session_log: SessionLog

    @classmethod
    def start(
        cls,
        dataset: str | None = None,
        config_file_list: PropertyFiles = None,
        config_dict: Mapping[str, Any] | None = None,
        run_dir: str | Path | None = None,
        *,
        user: str | int | None = None,
        query: str = "",
    ) -> SearchSession:
        """Start a search as `user`, or as a cold-start user. The other arguments are those of `replay_search`."""
        config = load_search_config(dataset, config_file_list, config_dict)
        if run_dir is not None and SessionLog(run_dir).path.is_file():
            raise InputError(f"{run_dir} contains a search. Continue it with --resume, or choose another --run_dir.")
        run_directory = RunDirectory(run_dir, config.checkpoint_dir, f"search-{config.dataset}")
        user_id = None if user is None else str(user)
        with run_directory.capture_log(config.state):
            session = cls(config, user_id)
            warn_unused_keys(config, None, [config.method], has_run_dir=run_dir is not None)
            session._index.match_items(query)  # validate the query before the directory is created
            run_directory.create()
            session._session_log = SessionLog(run_directory.path)
            # An absolute path, so that the search can be resumed from any working directory.
            data_path = str(find_dataset(config.dataset, config.data_path).resolve())
            stored_config = config.export_config() | {"data_path": data_path}
            session._session_log.append_entry(StartEntry(user_id=user_id, settings=stored_config))
            session.set_query(query)
            logger.info("Saving the search in %s", run_directory.path)
        return session

    @classmethod
    def resume(cls, run_dir: str | Path, config_dict: Mapping[str, Any] | None = None) -> SearchSession:
        """Resume a search. `config_dict` overrides stored values, such as `data_path`, and is not saved."""
        session_log = SessionLog(run_dir)
        start, entries = session_log.read_entries()
        stored_config = {"filter_outliers": False} | start.settings  # searches saved without the key were unfiltered
        config = load_search_config(None, None, merge_layers(stored_config, parse_values(config_dict or {})))
        with RunDirectory(run_dir, reopen=True).capture_log(config.state):
            session = cls(config, start.user_id)
            warn_unused_keys(config, None, [config.method], has_run_dir=True)
        for line, entry in entries.items():
            try:
                session._validate_entry(entry)
            except InputError as error:
                hint = "If the data has changed, restore it or remove the line."
                raise session_log.make_error(line, f"{error} {hint}") from None
            session._apply_entry(entry)
        session._session_log = session_log
        return session

    @property
    def run_dir(self) -> Path:
        return self._session_log.path.parent

    @property
    def remaining(self) -> int:
        """The number of items that match the query, are unrated, and have not been shown for it."""
        return int((self._match_mask & ~self._seen_mask).sum())

    @property
    def uses_reviews(self) -> bool:
        """Whether a review changes the model. If not, it is only stored."""
        return bool(self._method.feature_groups and self._method.feature_groups.text and self._features.text)

    def set_query(self, query: str) -> None:
        """Search among the items that have all these words. An empty query matches everything.

        Ratings carry over. Items that were shown but not rated can be shown again.
        """
        self._record_entry(QueryEntry(text=query))

    def rate(self, item_id: str | int, rating: float, review: str = "") -> None:
        """Rate any item of the catalog. A second rating of an item replaces the first."""
        if not (isinstance(rating, Real) and math.isfinite(rating)):
            raise self._make_rating_error(rating)
        self._record_entry(RatingEntry(item_id=str(item_id), rating=float(rating), review=review))

    def next_round(self) -> list[Suggestion]:
        """Fit the new ratings and return the top unseen items, or an empty list if none remain."""
        if not self.remaining:
            return []
        candidates = torch.from_numpy(np.flatnonzero(self._match_mask & ~self._seen_mask))[None]
        available_mask = torch.ones_like(candidates, dtype=torch.bool)
        engine = self._update_engine(candidates, available_mask)
        indices = engine.recommend(candidates, available_mask, min(self._features.config.topk, self.remaining))[0]
        ids = self._catalog.ids[candidates[0, indices].numpy()]
        predictions = engine.predict(candidates, available_mask)[0, indices].tolist()
        ratings = [None if math.isnan(value) else round(value, 3) for value in predictions]
        self._record_entry(RoundEntry(shown=dict(zip(ids, ratings, strict=True))))
        return list(self.shown)

    def _update_engine(self, candidates: torch.Tensor, available_mask: torch.Tensor) -> SearchEngine:
        history = list(self._history.items())
        engine, self._engine = self._engine, None  # so that an interrupt discards the partially trained model
        # A model fitted to no ratings is rebuilt instead of updated.
        if engine is None or not self._n_fitted_ratings:
            method = METHODS["Popularity"] if self._method.needs_history and not history else self._method
            generator = torch.Generator().manual_seed(self._features.config.seed + self.rounds)
            user_batch = UserBatch(self._features, np.array([self._user]), generator)
            engine = SearchEngine(method, user_batch, _build_rating_batch(history))
        elif feedback := history[self._n_fitted_ratings :]:
            engine.apply_feedback(_build_rating_batch(feedback), candidates, available_mask)
        self._n_fitted_ratings, self._engine = len(history), engine
        return engine

    def _record_entry(self, entry: Entry) -> None:
        self._validate_entry(entry)
        self._session_log.append_entry(entry)
        self._apply_entry(entry)

    def _validate_entry(self, entry: Entry) -> None:
        match entry:
            case QueryEntry():
                self._index.match_items(entry.text)
            case RoundEntry():
                for item_id in entry.shown:
                    self._lookup_item(item_id)
            case RatingEntry():
                self._lookup_item(entry.item_id)
                if not self.scale.lowest <= entry.rating <= self.scale.highest:
                    raise self._make_rating_error(entry.rating)
                if len(entry.review) > MAX_REVIEW_CHARACTERS:
                    raise InputError(f"The review is longer than {MAX_REVIEW_CHARACTERS:,} characters. Shorten it.")

    def _apply_entry(self, entry: Entry) -> None:
        match entry:
            case QueryEntry():
                self.query, self._match_mask = entry.text, self._index.match_items(entry.text)
                self._seen_mask = self._get_rated_mask()
            case RoundEntry():
                self.rounds += 1
                self.shown = [self._build_suggestion(*pair) for pair in entry.shown.items()]
                self._seen_mask[self._catalog.ids.get_indexer(list(entry.shown))] = True
            case RatingEntry():
                item = self._lookup_item(entry.item_id)
                if self._history.pop(item, None) is not None:
                    self._engine = None  # it may be fitted to the replaced rating
                self._history[item] = self.ratings[entry.item_id] = entry.rating
                self._seen_mask[item] = True
                self._features.text.apply_review(item, entry.review)

    def _get_rated_mask(self) -> np.ndarray:
        return np.isin(np.arange(len(self._catalog)), list(self._history))

    def _lookup_item(self, item_id: str) -> int:
        if item_id not in self._catalog.ids:
            raise InputError(f"There is no item {item_id!r}. Use an id such as {self._catalog.ids[0]!r}.")
        return self._catalog.ids.get_loc(item_id)

    def _build_suggestion(self, item_id: str, predicted_rating: float | None) -> Suggestion:
        item = self._lookup_item(item_id)
        return Suggestion(item_id, self._catalog.get_title(item), self._catalog.get_attributes(item), predicted_rating)

    def _make_rating_error(self, rating: object) -> InputError:
        return InputError(f"{rating!r} is not a rating between {self.scale.lowest:g} and {self.scale.highest:g}.")


def _build_rating_batch(history: list[tuple[int, float]]) -> RatingBatch:
    items, values = zip(*history or [(0, math.nan)], strict=True)
    return RatingBatch(torch.tensor([items]), torch.tensor([values], dtype=torch.float64))
