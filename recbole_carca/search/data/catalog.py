"""The searchable items: their titles, and their attributes as binary tags."""

from dataclasses import dataclass
from logging import getLogger

import numpy as np
import pandas as pd
from scipy import sparse

from recbole_carca.data.feature_encoding import encode_column
from recbole_carca.errors import make_unknown_name_error
from recbole_carca.utils.text import find_title_column

_NUMBER_BINS = 5
_MIN_ITEMS_PER_TAG = 2
_YEAR_RANGE = (1500, 2200)
_MIN_YEAR_FRACTION = 0.9

logger = getLogger(__name__)


@dataclass
class SearchCatalog:
    """N items. Nothing here depends on a rating or a review."""

    ids: pd.Index
    texts: pd.DataFrame  # each token column of the .item file as one string; "" where missing
    title_field: str | None
    tags: np.ndarray  # [N, T] float32, 0 or 1

    def __len__(self) -> int:
        return len(self.ids)

    def get_title(self, item: int) -> str:
        return (self.title_field and self.texts[self.title_field].iloc[item]) or self.ids[item]

    def get_attributes(self, item: int) -> str:
        return ", ".join(text for name, text in self.texts.iloc[item].items() if text and name != self.title_field)


def build_catalog(items: pd.DataFrame, types: dict[str, str], title_field: str | None, max_tags: int) -> SearchCatalog:
    """Encode `items`, which is indexed by id and has NaN in the rows of items that the .item file lacks."""
    text_columns = [name for name in items if types[name] in ("token", "token_seq")]
    title_field = _resolve_title_column(title_field, text_columns)
    texts = pd.DataFrame({name: items[name].map(_format_cell) for name in text_columns}, index=items.index)
    columns = [name for name in items if name != title_field and types[name] != "float_seq"]
    blocks = [_encode_tags(items[name], types[name]) for name in columns]
    tags = sparse.hstack([sparse.csc_matrix((len(items), 0)), *blocks], "csc")
    counts = tags.getnnz(axis=0)
    nonconstant = np.flatnonzero((counts > 0) & (counts < len(items)))
    selected = np.sort(nonconstant[np.argsort(-counts[nonconstant], kind="stable")[:max_tags]])
    logger.info(
        "Titles: %s. Tags: %d of %d, from %s", title_field, len(selected), len(nonconstant), ", ".join(columns) or None
    )
    return SearchCatalog(items.index, texts, title_field, tags[:, selected].astype(np.float32).toarray(order="C"))


def _resolve_title_column(title_field: str | None, columns: list[str]) -> str | None:
    if title_field == "auto":
        return find_title_column(columns)
    if title_field is None:
        return None
    for name in columns:
        if name.casefold() == title_field.casefold():
            return name
    raise make_unknown_name_error("token column", title_field, columns, "in the .item file, named by title_field")


def _format_cell(cell: object) -> str:
    return " ".join(cell) if isinstance(cell, list) else cell if isinstance(cell, str) else ""


def _encode_tags(values: pd.Series, column_type: str) -> sparse.spmatrix:
    """Return [N, tags]: a one-hot code of categories, or a thermometer code of a number's quantile bin."""
    if column_type == "token":
        # MovieLens declares years as tokens. A one-hot code would discard their order.
        years = pd.to_numeric(values, errors="coerce").where(lambda number: number.between(*_YEAR_RANGE))
        if years.count() > _MIN_YEAR_FRACTION * (values.fillna("") != "").sum():
            values, column_type = years, "float"
    training_mask = np.ones(len(values), dtype=bool)
    tokens = encode_column(values, column_type, training_mask, _NUMBER_BINS, _MIN_ITEMS_PER_TAG).tokens
    if column_type != "float":
        return tokens[:, 1:]
    bins = tokens[:, 2:].toarray()  # the first two tokens are padding and "missing"
    return sparse.csc_matrix(bins[:, ::-1].cumsum(axis=1)[:, -2::-1])
