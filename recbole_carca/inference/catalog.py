"""The items that a saved run can recommend: their titles, filters on their attributes, and cold-start items."""

import operator
import re
from collections.abc import Iterable
from functools import cache, cached_property
from logging import getLogger
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_carca.artifacts.saved_model import SavedModel
from recbole_carca.config.run_config import RunConfig
from recbole_carca.data.feature_encoding import normalize_token
from recbole_carca.data.vector_file import find_vector_files, read_vectors
from recbole_carca.errors import InputError, make_unknown_name_error
from recbole_carca.inference.inputs import open_input_file, read_known_columns, warn_of_unknown_ids
from recbole_carca.utils.text import find_title_column, normalize_spelling

_CONDITION = re.compile(r"\s*(.+?)\s*(<=|>=|!=|==?|<|>)\s*(.*?)\s*")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

logger = getLogger(__name__)


class ItemCatalog:
    """N items by their internal ids, with 0 for padding and new items last.

    Attributes:
        new_items: the attributes of the new items, indexed by raw id; None without any.
    """

    def __init__(self, saved: SavedModel, config: RunConfig, new_items_path: str | Path | None) -> None:
        self._saved = saved
        self.new_items = None if new_items_path is None else self._read_new_items(new_items_path, config)
        new_tokens = [] if self.new_items is None else self.new_items.index
        self.tokens = np.array(["", *saved.item_tokens, *new_tokens], object)
        self._index = pd.Index(self.tokens[1:])

    def _read_new_items(self, path: str | Path, config: RunConfig) -> pd.DataFrame:
        file, id_field, types = open_input_file(path, config.data), config.data.ITEM_ID_FIELD, self._saved.item_types
        if not (config.spec.is_native and config.model.use_attributes and types.keys() - {id_field}):
            raise InputError("New items need CARCA, CTA or AttentionRBM, trained with item attributes.")
        vector_paths = find_vector_files(file.path.parent, file.path.stem)
        rows = read_known_columns(file, {name: types[name] for name in types if name not in vector_paths}, [id_field])
        if (is_duplicate := rows[id_field].duplicated()).any():
            line = is_duplicate.idxmax()
            raise file.make_error(line, f"item {rows[id_field][line]!r} is listed again.")
        rows = rows.set_index(id_field)
        for name in filter(types.__contains__, vector_paths):
            ids, vectors = read_vectors(vector_paths[name])
            if types[name] != "float_seq" or not rows.index.isin(ids).any():
                raise InputError(
                    f"{vector_paths[name]} does not fit: it needs the ids of {file.path.name}, and {name} be a vector."
                )
            rows[name] = pd.Series(list(vectors), ids, dtype=object)
        if rows.columns.empty:
            raise InputError(f"{file.path} has none of the run's attributes, so its items cannot be told apart.")
        is_known = rows.index.isin(self._saved.item_tokens)
        if is_known.all():
            raise InputError(f"{file.path} has no new item: the run knows all {len(rows)}.")
        if is_known.any():
            logger.warning("%s: %d items are not new, and keep the run's attributes", file.path.name, is_known.sum())
        return rows[~is_known]

    def lookup_ids(self, tokens: Iterable[str]) -> np.ndarray:
        """Unknown items get 0."""
        return self._index.get_indexer(list(tokens)) + 1

    @cached_property
    def _values(self) -> pd.DataFrame:
        values = self._saved.item_values
        return values if self.new_items is None else pd.concat([values, self.new_items.reindex(columns=values.columns)])

    @cached_property
    def titles(self) -> np.ndarray | None:
        """[N]"""
        if (name := find_title_column(self._values.columns)) is None:
            return None
        cells = (" ".join(cell) if isinstance(cell, list) else cell for cell in self._values[name])
        return np.array(["", *(cell if isinstance(cell, str) else "" for cell in cells)], object)

    def build_candidate_mask(self, candidates: np.ndarray | None, conditions: Iterable[str]) -> np.ndarray:
        """[N]: whether an item is among the raw ids `candidates`, if any are given, and meets every condition."""
        mask = np.full(len(self.tokens), candidates is None)
        if candidates is not None:
            ids = self.lookup_ids(candidates)
            warn_of_unknown_ids("candidate", candidates[ids == 0], "left out")
            mask[ids] = True
        for condition in conditions:
            mask[1:] &= self._evaluate_condition(condition)
        mask[0] = False
        if not mask.any():
            raise InputError("No item is left to recommend. Check the candidates and the conditions.")
        return mask

    def _evaluate_condition(self, condition: str) -> np.ndarray:
        if not (match := _CONDITION.fullmatch(condition)):
            raise InputError(f"Cannot read the condition {condition!r}. Write it like brand=Acme or 'price<20'.")
        field, symbol, value = match.groups()
        name = next((name for name in self._values if name.casefold() == field.casefold()), None)
        if name is None:
            raise make_unknown_name_error("attribute", field, self._values.columns, f"in the condition {condition!r}")
        cells = self._values[name]
        if self._saved.item_types[name] == "float" or symbol in _COMPARISONS:
            numbers, bound = pd.to_numeric(cells.map(str), errors="coerce"), pd.to_numeric(value, errors="coerce")
            if np.isnan(bound) or numbers.isna().all():
                raise InputError(f"The condition {condition!r} needs a number, and a column of numbers.")
            matches = _COMPARISONS.get(symbol, operator.eq)(numbers, bound).to_numpy()
        else:
            rows = [cell if isinstance(cell, list) else [cell] if isinstance(cell, str) else [] for cell in cells]
            matches = _match_value(rows, value, len(self._saved.item_tokens))
            if not matches.any():
                error = make_unknown_name_error("value", value, set(cells.explode().dropna()), f"of {name}")
                if symbol != "!=":
                    raise error
                logger.warning("%s It excludes no item.", error)
        return ~matches if symbol == "!=" else matches


def _match_value(rows: list[list[str]], value: str, known_count: int) -> np.ndarray:
    """Find the rows that have `value` as one token, or else as consecutive ones, or else all of its words in any order.

    `convert` writes the tag "Skin Care" as Skin_Care. In a hand-written atomic file it is two tokens, so new items,
    the rows from `known_count` on, match in both forms, as they are encoded.
    """

    @cache
    def normalize_phrase(text: str) -> str:
        return " ".join(filter(None, map(normalize_token, re.split(r"[ _|]", normalize_spelling(text))))) or text

    phrase, bags = normalize_phrase(value), [list(map(normalize_phrase, row)) for row in rows]
    pattern = re.compile(r"\|" + "[ |]".join(map(re.escape, phrase.split())) + r"\|")
    matches = np.array([bool(phrase and pattern.search(f"|{'|'.join(bag)}|")) for bag in bags])
    if "|" not in value and any(has_token := [phrase in bag for bag in bags[:known_count]]):
        matches[:known_count] = has_token
    words = set(map(normalize_phrase, value.split()))
    return matches if matches.any() or not words else np.array([words <= set(bag) for bag in bags])
