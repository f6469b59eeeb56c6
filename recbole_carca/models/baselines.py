"""Count baselines. RecBole's own Pop counts an item once a batch, so it depends on the batch size."""

import torch
from recbole.config import Config
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import SequentialRecommender
from recbole.utils import InputType
from torch import Tensor, nn

from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.registry import register_model


@register_model(trainer="recbole_carca.training.recbole_trainer:CountTrainer", property_file="model/Pop")
class Pop(SequentialRecommender):
    """Ranks items by their number of training interactions."""

    input_type = InputType.POINTWISE
    counts: Tensor

    def __init__(self, config: Config, dataset: InteractionDataset) -> None:
        super().__init__(config, dataset)
        self.register_buffer("counts", torch.from_numpy(dataset.data.interactions.training_counts).double())
        self.unused = nn.Parameter(torch.zeros(1))  # RecBole's Trainer always builds an optimizer

    def predict(self, interaction: Interaction) -> Tensor:
        return self.full_sort_predict(interaction).gather(1, interaction[self.ITEM_ID][:, None]).squeeze(1)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        return self.counts.repeat(len(interaction), 1)


@register_model
class Recent(Pop):
    """Ranks the items in the history first, the latest on top, and then the rest by popularity."""

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        history = interaction[self.ITEM_SEQ]
        recency = self.counts.max() + 1 + torch.arange(history.shape[1], device=history.device)
        return super().full_sort_predict(interaction).scatter_reduce_(1, history, recency.expand_as(history), "amax")
