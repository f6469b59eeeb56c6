"""What a native model attended to as it scored one item."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from recbole_carca.errors import InputError
from recbole_carca.inference.catalog import ItemCatalog
from recbole_carca.inference.requests import Requests
from recbole_carca.models.factory import ModelBundle
from recbole_carca.reporting.text import render_table
from recbole_carca.utils.text import sanitize_text
lazy from recbole_carca.reporting.explanation_page import render_explanation_page  # plotly is slow to import


@dataclass
class Explanation:
    """Attention shows where a model looked. It is not a proof of what caused a score.

    Attributes:
        events: a row for each interaction that the model read, oldest first, with a column for each of `measures`.
        parts: what the network and each ensemble feature add to `score`. The other fields describe the network.
        features: AttentionRBM's weight of each visible group; empty for other models.
    """

    model: str
    item_id: str
    title: str
    score: float
    parts: pd.Series
    events: pd.DataFrame
    measures: list[str]
    features: pd.Series

    @property
    def heading(self) -> str:
        return f"{self.model} gives {self.item_id}{self.title and f' ({self.title})'} a score of {self.score:.4f}"

    def __str__(self) -> str:
        tables = [self.parts.rename_axis("part").reset_index(name="score"), self.events]
        if len(self.features):
            tables.append(self.features.rename_axis("feature").reset_index(name="weight"))
        return "\n\n".join([sanitize_text(self.heading), *map(render_table, tables)])

    def save_picture(self, path: str | Path) -> None:
        """Write the bar charts as one self-contained HTML page."""
        labels = self.events.get("title", self.events["item_id"])
        history = self.events[self.measures].set_axis(labels.where(labels != "", self.events["item_id"]))
        page = render_explanation_page(self.heading, self.parts, history, self.features)
        Path(path).expanduser().write_text(page, encoding="utf-8")


@torch.no_grad()
def build_explanation(
    bundle: ModelBundle, request: Requests, catalog: ItemCatalog, item: int, score: float
) -> Explanation:
    """`request` holds one history, and `item` is an internal id."""
    config, model, dataset = bundle.config, bundle.model, request.dataset
    if not config.spec.is_native:
        raise InputError(f"{config.spec.name} cannot be explained. CARCA, CTA and AttentionRBM can.")
    sample = request.build_samples(np.array([0]))
    sample[dataset.iid_field] = torch.tensor([item])
    sample = sample.to(config.device)
    measures, feature_weights = model.explain(sample)
    window = slice(request.ends[0] - len(next(iter(measures.values()))), request.ends[0])
    items, times = (request.columns[name][window].numpy() for name in (dataset.iid_field, dataset.time_field))
    history = {"item_id": catalog.tokens[items]}
    if catalog.titles is not None:
        history["title"] = catalog.titles[items]
    history["time"] = times if dataset.data.time_unit == "order" else pd.to_datetime(times, unit="s").round("s")
    return Explanation(
        model=config.spec.name,
        item_id=catalog.tokens[item],
        title="" if catalog.titles is None else catalog.titles[item],
        score=score,
        parts=pd.Series(model.decompose_score(sample, request.is_live)),
        events=pd.DataFrame(history | {name: values.cpu().numpy() for name, values in measures.items()}),
        measures=list(measures),
        features=pd.Series(feature_weights, dtype=float),
    )
