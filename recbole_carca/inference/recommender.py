"""Recommendations from a run directory."""

from collections.abc import Mapping, Sequence
from logging import getLogger
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from recbole_carca.artifacts.saved_model import SavedModel
from recbole_carca.config.groups import MAX_TOPK
from recbole_carca.config.loader import load_config
from recbole_carca.data.batching import get_eval_batch_size
from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.inference.catalog import ItemCatalog
from recbole_carca.inference.explanation import Explanation, build_explanation
from recbole_carca.inference.inputs import convert_to_tokens
from recbole_carca.inference.requests import RequestParser, Requests
from recbole_carca.inference.runtime_config import validate_runtime_config, warn_of_unused_keys
from recbole_carca.inference.timestamps import TimestampLike
from recbole_carca.models.scoring import open_scorer

logger = getLogger(__name__)


class Recommender:
    """A saved run, ready for any number of requests.

    Args:
        run_dir: the run directory. It is only read, and the data files are not needed.
        new_items: an atomic .item file of cold-start items to add to the catalog. Their attributes give their scores.
        config_dict: runtime keys, such as `use_gpu`.

    Attributes:
        users: the raw ids of the users whose histories the run holds.
        new_items: the raw ids of the items that were added.
    """

    def __init__(
        self, run_dir: str | Path, new_items: str | Path | None = None, config_dict: Mapping[str, Any] | None = None
    ) -> None:
        saved = SavedModel(run_dir)
        config = load_config(layers=[saved.config_values, validate_runtime_config(config_dict)])
        unused_keys = {"data_path", "checkpoint_dir", "state", *["show_progress"] * config.runtime.show_progress}
        warn_of_unused_keys(config.explicit_keys & unused_keys)
        self._catalog = ItemCatalog(saved, config, new_items)
        self._config, model, dataset, _, _ = self._bundle = saved.load(config, self._catalog.new_items)
        self._parser = RequestParser(self._bundle, self._catalog)
        with open_scorer(self._config, model, dataset) as self._scorer:
            pass  # the weights never change, so the scorer stays valid
        self.users: list[str] = dataset.data.user_tokens[1:].tolist()
        self.new_items: list[str] = self._catalog.tokens[len(saved.item_tokens) + 1 :].tolist()

    def recommend(
        self,
        user: str | Sequence[str] | None = None,
        *,
        items: Sequence[str] | None = None,
        times: Sequence[TimestampLike] | None = None,
        histories: str | Path | pd.DataFrame | None = None,
        at: TimestampLike | None = None,
        context: Mapping[str, Any] | None = None,
        topk: int = 10,
        candidates: Sequence[str] | None = None,
        where: str | Sequence[str] = (),
        exclude_seen: bool | None = None,
    ) -> pd.DataFrame:
        """Return the top items for one of `user`, `items` and `histories`.

        Args:
            user: one or more known users, each with all their interactions, the held-out ones too.
            items: a history of raw item ids, oldest first unless `times` gives each one's time.
            histories: an atomic .inter file, or a table with its columns. Its rows replace any stored history.
            at: the request time, as Unix seconds or a date. By default soon after the last interaction.
            context: values of the run's `request_fields`.
            topk: the maximum number of items for each history.
            candidates: rank only these items.
            where: conditions on attributes that must all hold, such as "brand=Acme" and "price<20".
            exclude_seen: whether to filter a history's items. By default as in the run's evaluation.

        Returns:
            Rows of `user_id`, `rank`, `item_id`, `score`, `title` if the items have one, and `source`. That is
            "popular" for an empty history, whose scores are counts of training interactions, and otherwise "model".
        """
        if not 1 <= topk <= MAX_TOPK:
            raise InputError(f"topk={topk}: choose from 1 to {MAX_TOPK}.")
        requests = self._parser.parse_requests(user, items, times, histories, at, context or {})
        candidate_mask = self._catalog.build_candidate_mask(
            None if candidates is None else convert_to_tokens(candidates), [where] if isinstance(where, str) else where
        )
        scores, top_items = self._select_top_k(requests, topk, candidate_mask, exclude_seen)
        rows, indices = np.nonzero(scores > -np.inf)
        table = {
            "user_id": requests.users[rows],
            "rank": indices + 1,
            "item_id": self._catalog.tokens[top_items[rows, indices]],
            "score": scores[rows, indices],
        }
        if self._catalog.titles is not None:
            table["title"] = self._catalog.titles[top_items[rows, indices]]
        table["source"] = np.array(["popular", "model"], object)[np.sign(requests.lengths[rows])]
        return pd.DataFrame(table)

    def explain(
        self,
        user: str | None = None,
        *,
        items: Sequence[str] | None = None,
        times: Sequence[TimestampLike] | None = None,
        at: TimestampLike | None = None,
        context: Mapping[str, Any] | None = None,
        item: str | None = None,
    ) -> Explanation:
        """Show what the model attended to as it scored `item`, by default its first recommendation.

        The other arguments are those of `recommend`, for one history.
        """
        request = self._parser.parse_requests(user, items, times, None, at, context or {})
        if len(request.users) != 1 or not request.lengths[0]:
            raise InputError("An explanation needs one history, with at least one known item.")
        if item is None:
            item_id = self._select_top_k(request, 1, self._catalog.build_candidate_mask(None, ()), None)[1][0, 0]
        elif not (item_id := self._catalog.lookup_ids(convert_to_tokens(item))[0]):
            raise make_unknown_name_error("item", str(item), self._catalog.tokens[1:10_000])
        score = self._compute_scores(request, np.array([0]))[0, item_id].item()
        return build_explanation(self._bundle, request, self._catalog, int(item_id), score)

    def _select_top_k(
        self, requests: Requests, topk: int, candidate_mask: np.ndarray, exclude_seen: bool | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return [R, K] scores and items. Where too few items are left, the score is -inf."""
        exclude_seen = bool(self._config.evaluation.exclude_seen if exclude_seen is None else exclude_seen)
        shape = len(requests.users), min(topk, int(candidate_mask.sum()))
        top_scores, top_items = np.zeros(shape, np.float32), np.zeros(shape, int)
        order = np.argsort(requests.lengths, kind="stable")  # similar lengths share a batch, as in evaluation
        empty_count, batch_size = int((requests.lengths == 0).sum()), get_eval_batch_size(len(candidate_mask))
        if empty_count:
            logger.warning("%d of %d histories are empty, and get the most popular items", empty_count, len(order))
        excluded_items = torch.from_numpy(np.flatnonzero(~candidate_mask))
        for group in np.split(order, [empty_count]):
            for rows in (group[start : start + batch_size] for start in range(0, len(group), batch_size)):
                scores = self._compute_scores(requests, rows).index_fill_(1, excluded_items, -torch.inf)
                if exclude_seen:
                    scores.numpy()[requests.gather_seen_items(rows)] = -np.inf
                top_scores[rows], top_items[rows] = (tensor.numpy() for tensor in scores.topk(shape[1]))
        if np.isnan(top_scores).any():
            raise InputError(f"{self._config.spec.name} gave NaN scores, which cannot be ranked.")
        return top_scores, top_items

    @torch.no_grad()
    def _compute_scores(self, requests: Requests, rows: np.ndarray) -> torch.Tensor:
        """[len(rows), N]. The histories are either all empty or none of them is."""
        if not requests.lengths[rows].any():
            return torch.from_numpy(self._parser.inlier_interactions.training_counts).float().repeat(len(rows), 1)
        try:
            return self._scorer(requests.build_samples(rows), None, requests.is_live).float().cpu()
        except KeyError as error:
            if error.args != (self._config.data.USER_ID_FIELD,):
                raise
            raise InputError(f"{self._config.spec.name} has weights for each user, so it needs known users.") from None
