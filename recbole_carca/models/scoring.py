"""Get scores from any model."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from recbole.data.interaction import Interaction
from recbole.data.transform import construct_transform
from recbole.model.abstract_recommender import AbstractRecommender
from torch import Tensor

from recbole_carca.config.run_config import RunConfig
from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.evaluation.ranking import Scorer
from recbole_carca.models.length_bucketing import trim_histories
from recbole_carca.models.recbole_adapters import get_adapter


@contextmanager
def open_scorer(config: RunConfig, model: AbstractRecommender, dataset: InteractionDataset) -> Iterator[Scorer]:
    """Yield a scorer that is valid while the model's weights stay as they are."""
    was_training = model.training
    model.eval()
    try:
        with torch.no_grad():
            yield model.create_scorer() if config.spec.is_native else _RecBoleScorer(config, model, dataset)
    finally:
        model.train(was_training)


class _RecBoleScorer:
    """Scores through `full_sort_predict`, which encodes a history once, or else through `predict`."""

    def __init__(self, config: RunConfig, model: AbstractRecommender, dataset: InteractionDataset) -> None:
        self._model, self._dataset, self._device = model, dataset, config.device
        self._ignores_padding = get_adapter(config.spec).ignores_padding
        self._batch_size = config.evaluation.eval_batch_size
        self._transform = construct_transform(dataset.config)

    def __call__(self, samples: Interaction, candidates: Tensor | None, is_live: bool = False) -> Tensor:
        samples = (
            trim_histories(self._model, samples) if self._ignores_padding else self._transform(self._dataset, samples)
        )
        samples = samples.to(self._device)
        if type(self._model).full_sort_predict is not AbstractRecommender.full_sort_predict:
            scores = self._score_catalog(samples).to(self._device)
            return scores if candidates is None else scores.gather(1, candidates)
        if candidates is None:
            candidates = torch.arange(self._dataset.item_num, device=self._device).expand(len(samples), -1)
        return self._score_pairs(samples, candidates)

    def _score_catalog(self, samples: Interaction) -> Tensor:
        # RecBole gives a general model only as many users as fill eval_batch_size scores, and some rely on it.
        size = len(samples) if self._dataset.has_histories else max(self._batch_size // self._dataset.item_num, 1)
        chunks = (samples[start : start + size] for start in range(0, len(samples), size))
        return torch.cat([self._model.full_sort_predict(chunk).reshape(len(chunk), -1) for chunk in chunks])

    def _score_pairs(self, samples: Interaction, candidates: Tensor) -> Tensor:
        scores = []
        for pairs in torch.arange(candidates.numel(), device=candidates.device).split(self._batch_size):
            rows, columns = pairs // candidates.shape[1], pairs % candidates.shape[1]
            batch = Interaction({name: values[rows] for name, values in samples.interaction.items()})
            batch[self._dataset.iid_field] = candidates[rows, columns]
            scores.append(self._model.predict(batch).reshape(-1))
        return torch.cat(scores).view(candidates.shape)
