"""What the native models share: the item encoder, the loss, the ensemble, and RecBole's model interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from recbole.config import Config
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import SequentialRecommender
from recbole.utils import InputType
from torch import Tensor

from recbole_carca.data.batching import Windows, gather_windows
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.ensemble.interface import BatchScorer, FeatureInputs
from recbole_carca.ensemble.linear import Ensemble
from recbole_carca.evaluation.ranking import Scorer
from recbole_carca.models.config import SequenceModelConfig
from recbole_carca.models.inputs import build_attribute_table
from recbole_carca.models.objective import EncodedRequests, TrainingLogits
from recbole_carca.models.resolution import resolve_config
from recbole_carca.nn.batch import Batch
from recbole_carca.nn.heads import Network
from recbole_carca.nn.items import ItemEncoder
from recbole_carca.nn.losses import compute_target_losses
from recbole_carca.nn.recency import RecencyBias, RepeatBias
from recbole_carca.nn.sampling import SharedNegativeSampler, UnseenNegativeSampler
from recbole_carca.registry import register_model

MAX_DENSE_ID_WEIGHTS = 2**22  # an id embedding of this size costs less to update at each step than a batch does


@register_model(
    config_schema=SequenceModelConfig,
    property_file="model/shared",
    trainer="recbole_carca.training.sequence_trainer:SequenceTrainer",
    is_native=True,
)
class SequenceModel(SequentialRecommender, ABC):
    """A model that predicts after every position of a history in one pass. A subclass implements `build_network`.

    Attributes:
        run_config: the run's config, with `auto` resolved. `options` is its group of model keys.
        time_context: what the model uses of time, which is less than the config's value if the data has no dates.
    """

    input_type = InputType.POINTWISE
    concatenates_attributes = False  # by default the embeddings of an item's id and attributes are summed

    def __init__(self, config: Config, dataset: InteractionDataset) -> None:
        super().__init__(config, dataset)
        data, interactions = dataset.data, dataset.data.interactions
        self.run_config = resolve_config(config.run_config, data)
        self.options: Any = self.run_config.model
        options = self.options
        self.TIME, self.LIST_SUFFIX = self.run_config.data.TIME_FIELD, config["LIST_SUFFIX"]
        self.time_context = "order" if data.time_unit == "order" else self.select_time_context()
        self.history_fields, self.request_fields = list(data.context), list(self.run_config.features.request_fields)
        attributes = data.attributes if options.use_attributes else {}
        self.attribute_names = list(attributes)

        counts = torch.from_numpy(interactions.training_counts)
        feature_size = getattr(options, "feature_size", None)
        table = build_attribute_table(attributes, not feature_size, self.concatenates_attributes)
        self.items = ItemEncoder(
            counts > 0, table, options.hidden_size, options.id_dropout_prob, feature_size, self.concatenates_attributes
        )
        self.repeats = RecencyBias(self.time_context) if options.repeat_bonus else None
        self.ensemble = Ensemble(FeatureInputs(interactions, attributes, self.time_context, options.evidence))
        self.negative_sampler: SharedNegativeSampler | UnseenNegativeSampler
        if options.negative_sampling == "unseen" and options.loss_type != "CE":
            users, items = (
                torch.from_numpy(ids[interactions.in_training]) for ids in (interactions.users, interactions.items)
            )
            self.negative_sampler = UnseenNegativeSampler(users, items, self.n_items, options.n_negatives)
        else:
            count = None if options.loss_type == "CE" else options.n_negatives
            self.negative_sampler = SharedNegativeSampler(counts, count, options.negative_sampling == "popularity")
        self.network = self.build_network(data)

    @abstractmethod
    def build_network(self, data: PreparedData) -> Network:
        """Create the layers between the item embeddings and the scores."""

    def select_time_context(self) -> str:
        """Return as much of the config's `time_context` as the network can use."""
        return self.options.time_context

    def compute_target_losses(self, logits: TrainingLogits) -> Tensor:
        """[R]"""
        return compute_target_losses(self.options.loss_type, logits.positive, logits.negative)

    # RecBole's interface: each row is one history and the interaction after it.

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        targets = interaction[self.POS_ITEM_ID][:, None]
        return self._compute_total_loss(self.build_batch(interaction), targets, interaction[self.USER_ID]) / len(
            targets
        )

    def predict(self, interaction: Interaction) -> Tensor:
        batch, items = self.build_batch(interaction), interaction[self.ITEM_ID][:, None]
        return self.ensemble.create_combiner()(self._score_items(batch, items), batch, items).squeeze(1)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        return self.create_scorer()(interaction, None)

    def explain(self, interaction: Interaction) -> tuple[dict[str, Tensor], dict[str, float]]:
        """For one row and its item, return named values for its latest interactions, oldest first, and for features."""
        batch, item = self.build_batch(interaction), interaction[self.ITEM_ID]
        history, embedding = self.embed_items(batch.items, item)
        return self.network.explain(batch, history, self.network.prepare_candidates(embedding, item)), {}

    def decompose_score(self, interaction: Interaction, is_live: bool = False) -> dict[str, float]:
        """For one row and its item, return what the network and each ensemble feature add to the score."""
        batch, item = self.build_batch(interaction, is_live), interaction[self.ITEM_ID][:, None]
        return self.ensemble.decompose_score(self._score_items(batch, item), batch, item)

    # The fast paths.

    def create_scorer(self) -> Scorer:
        """Embed the catalog once, and return a function that scores samples against it. See `Batch` for `is_live`."""
        score_network, combine = self.create_network_scorer(), self.ensemble.create_combiner()

        def score(samples: Interaction, candidates: Tensor | None, is_live: bool = False) -> Tensor:
            batch = self.build_batch(samples.to(self.items.is_warm_item.device), is_live)
            return combine(score_network(batch, candidates), batch, candidates)

        return score

    def create_network_scorer(self) -> BatchScorer:
        """The same without the ensemble."""
        catalog = torch.arange(self.n_items, device=self.items.is_warm_item.device)
        embeddings = self.items(None)
        prepared = self.network.prepare_candidates(embeddings, catalog)

        def score(batch: Batch, candidates: Tensor | None) -> Tensor:
            requests = self._encode_requests(batch, embeddings[batch.items])
            if candidates is None:
                return requests.score_shared(prepared, catalog).squeeze(1)
            gathered = tuple(torch.embedding(tensor, candidates) for tensor in prepared)
            return requests.score_rows(gathered, candidates).squeeze(1)

        return score

    def compute_window_loss(self, dataset: InteractionDataset, windows: Windows) -> Tensor:
        """Return the loss summed over all targets of `windows`."""
        return self._compute_total_loss(*self.build_window_batch(dataset, windows))

    def build_batch(self, interaction: Interaction, is_live: bool = False) -> Batch:
        """Read RecBole's layout. Of the target's own fields, only its time and `request_fields` are taken."""
        lengths = interaction[self.ITEM_SEQ_LEN]
        valid_mask = torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]
        history = {}
        for name in (self.ITEM_ID, self.TIME, *self.history_fields):
            values = interaction[name + self.LIST_SUFFIX][:, : valid_mask.shape[1]]
            history[name] = torch.where(valid_mask.view(*valid_mask.shape, *[1] * (values.dim() - 2)), values, 0)
        requests = {name: interaction[name][:, None] for name in (self.TIME, *self.request_fields)}
        return replace(self._assemble_batch(history, lengths, requests, (lengths - 1)[:, None]), is_live=is_live)

    def build_window_batch(self, dataset: InteractionDataset, windows: Windows) -> tuple[Batch, Tensor, Tensor]:
        """Return the batch, its [B, T] targets, which are 0 at padding, and its [B] users."""
        device, length = self.items.is_warm_item.device, windows.padded_length
        columns = dict(dataset.get_device_columns(device))
        users = columns.pop(self.USER_ID)
        starts, lengths = torch.from_numpy(np.stack([windows.starts, windows.lengths])).to(device, non_blocking=True)
        history = gather_windows(columns, starts, lengths, length)
        if windows.predicts_every_position:
            following = gather_windows(columns, starts + 1, lengths, length)
            last = torch.minimum(torch.arange(length, device=device), lengths[:, None] - 1)
        else:
            following = gather_windows(columns, starts + lengths, lengths.clamp(max=1), 1)
            last = lengths[:, None] - 1
        return self._assemble_batch(history, lengths, following, last), following[self.ITEM_ID], users[starts]

    def embed_items(self, *groups: Tensor) -> list[Tensor]:
        """Return [..., D] embeddings for each tensor of ids. Each distinct item is embedded once."""
        indices, unique = torch.cat([ids.flatten() for ids in groups]), None
        # On a GPU, finding the distinct items would synchronize with the host.
        if self.items.id_embedding.is_cpu or self.items.id_embedding.numel() > MAX_DENSE_ID_WEIGHTS:
            unique, indices = indices.unique(return_inverse=True)
            unique = F.pad(unique, (0, -len(unique) % 256))  # few shapes, so few kernels to compile
        embeddings = self.items(unique).index_select(0, indices).split([ids.numel() for ids in groups])
        return [chunk.view(*ids.shape, -1) for chunk, ids in zip(embeddings, groups, strict=True)]

    def _assemble_batch(
        self, history: Mapping[str, Tensor], lengths: Tensor, requests: Mapping[str, Tensor], last: Tensor
    ) -> Batch:
        return Batch(
            items=history[self.ITEM_ID],
            times=history[self.TIME],
            fields={name: history[name] for name in self.history_fields},
            lengths=lengths,
            last=last,
            request_times=requests[self.TIME],
            request_fields={name: requests[name] for name in self.request_fields},
        )

    def _encode_requests(self, batch: Batch, history: Tensor) -> EncodedRequests:
        head = self.network(batch, history)
        return EncodedRequests(head, RepeatBias(batch, self.repeats(batch)) if self.repeats else None)

    def _score_items(self, batch: Batch, items: Tensor) -> Tensor:
        """[B, 1] items to the network's [B, 1] scores, without embedding the catalog."""
        history, embeddings = self.embed_items(batch.items, items)
        candidates = self.network.prepare_candidates(embeddings, items)
        return self._encode_requests(batch, history).score_pairs(candidates, items)

    def _compute_total_loss(self, batch: Batch, targets: Tensor, users: Tensor) -> Tensor:
        sampler, options = self.negative_sampler, self.options
        is_shared = isinstance(sampler, SharedNegativeSampler)
        negatives, log_q = sampler() if is_shared else (sampler(users, targets.shape[1]), None)
        history, target_embeddings, negative_embeddings = self.embed_items(batch.items, targets, negatives)
        logits = self._encode_requests(batch, history).compute_logits(
            self.network.prepare_candidates(target_embeddings, targets),
            targets,
            self.network.prepare_candidates(negative_embeddings, negatives),
            negatives,
            log_q if options.loss_type == "sampled_softmax" else None,
        )
        valid_mask = targets.flatten() > 0
        loss = (self.compute_target_losses(logits) * valid_mask).sum()
        if options.id_penalty:
            loss = loss + valid_mask.sum() * options.id_penalty / 2 * self.items.id_embedding.square().sum()
        return loss
