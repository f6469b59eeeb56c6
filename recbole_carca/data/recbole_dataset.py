"""RecBole's `SequentialDataset` over `PreparedData`. Histories are gathered for each batch and never stored."""

from collections.abc import Mapping
from logging import getLogger
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset, SequentialDataset
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType, ModelType
from torch import Tensor

from recbole_carca.data.batching import gather_windows
from recbole_carca.data.interactions import SPLIT_NAMES, TEST, TRAIN, VALID
from recbole_carca.data.preparation import prepare_data
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.errors import InputError

logger = getLogger(__name__)


class InteractionDataset(SequentialDataset):
    """A row is a sample: a target interaction with its history. `build()` returns a dataset for each split.

    Attributes:
        targets: this dataset's rows, as indices into `data.interactions`.
        columns: those of `data`, and any that a built-in model adds.
    """

    def __init__(self, config: Config, data: PreparedData | None = None) -> None:
        """RecBole's `create_dataset` passes no `data`."""
        self.data = data or prepare_data(config.run_config.preparation)
        super().__init__(config)

    def _load_data(self, token: str, dataset_path: str) -> None:
        data = self.data
        self.columns, self.inter_feat = data.columns, Interaction(dict(data.columns))
        self.item_feat = self.user_feat = None  # so that RecBole copies no attributes into batches
        for types, source in ((data.item_types, FeatureSource.ITEM), (data.column_types, FeatureSource.INTERACTION)):
            for name, column_type in types.items():
                self.set_field_property(name, FeatureType(column_type), source, 1)
        self.field2id_token = {self.uid_field: data.user_tokens, self.iid_field: data.item_tokens}
        self.field2token_id = {self.uid_field: data.user_ids, self.iid_field: data.item_ids}

    def _data_processing(self) -> None:
        self._aug_presets()
        self.targets = np.flatnonzero(self.data.interactions.positions > 0)
        self.split: int | None = None
        self.has_histories = self.config["MODEL_TYPE"] == ModelType.SEQUENTIAL
        self._device_columns: dict[str, Tensor] = {}

    def build(self) -> list[InteractionDataset]:
        """Return the training, validation and test datasets."""
        interactions = self.data.interactions
        splits = [self._select_split(split) for split in (TRAIN, VALID, TEST)]
        for dataset, name in zip(splits, SPLIT_NAMES, strict=True):
            if not len(dataset):
                raise InputError(
                    f"{self.dataset_name} has no {name} sample with a history. Leave-one-out needs users with at least "
                    "4 interactions; for shorter sessions use --config_files protocol/temporal. Otherwise check "
                    "USER_ID_FIELD, the filters, eval_args.split and min_history."
                )
        training_count, sample_counts = int(interactions.in_training.sum()), [len(splits[VALID]), len(splits[TEST])]
        logger.info("%d training interactions, %d validation and %d test samples", training_count, *sample_counts)
        short_count = int((np.diff(interactions.offsets)[1:] < 3).sum())
        if short_count and self.config["eval_args"]["split"].get("LS"):
            logger.info("%d users with fewer than 3 interactions are trained on but not evaluated", short_count)
        if skipped_count := int(np.isin(interactions.splits, (VALID, TEST)).sum()) - sum(sample_counts):
            logger.info(
                "%d held-out interactions have too short a history (min_history) to be evaluated", skipped_count
            )
        return splits

    def _select_split(self, split: int) -> InteractionDataset:
        interactions = self.data.interactions
        min_history = self.config["min_history"] if split != TRAIN else int(self.has_histories)
        targets = np.flatnonzero((interactions.splits == split) & (interactions.positions >= min_history))
        indices = torch.from_numpy(targets)
        dataset = self.copy(Interaction({name: column[indices] for name, column in self.columns.items()}))
        dataset.targets, dataset.split = targets, split
        return dataset

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: Any, join: bool = True) -> Interaction:
        return self.build_samples(np.atleast_1d(self.targets[index.numpy() if torch.is_tensor(index) else index]))

    def build_samples(self, targets: np.ndarray) -> Interaction:
        """Return RecBole's layout: each target's own fields, and each field's history padded to full length."""
        fields = {name: column[targets] for name, column in self.columns.items()}
        return Interaction(
            fields | self.gather_histories(self.columns, targets, self.data.interactions.positions[targets])
        )

    def gather_histories(
        self, columns: Mapping[str, Tensor], ends: np.ndarray, counts: np.ndarray
    ) -> dict[str, Tensor]:
        """Gather the latest of the `counts` rows before each of `ends`. A general model gets none."""
        if not self.has_histories:
            return {}
        lengths = torch.from_numpy(np.minimum(counts, self.max_item_list_len))
        columns = {name + self.config["LIST_SUFFIX"]: columns[name] for name in columns if name != self.uid_field}
        histories = gather_windows(columns, torch.tensor(ends) - lengths, lengths, self.max_item_list_len)
        return histories | {self.item_list_length_field: lengths}

    def get_device_columns(self, device: torch.device) -> Mapping[str, Tensor]:
        """Return `columns` on `device`, to which they are copied once."""
        if device.type == "cpu":
            return self.columns
        if not self._device_columns:
            self._device_columns = {name: column.to(device) for name, column in self.columns.items()}
        return self._device_columns

    def join(self, df: Interaction) -> Interaction:
        """Add nothing: models look attributes up by id."""
        return df

    def inter_matrix(self, form: str = "coo", value_field: str | None = None) -> Any:
        if self.split != TRAIN:
            return Dataset.inter_matrix(self, form, value_field)
        rows = Interaction({name: column[self.data.interactions.in_training] for name, column in self.columns.items()})
        return self._create_sparse_matrix(rows, self.uid_field, self.iid_field, form, value_field)
