"""Build any model, and the datasets that it reads, from prepared data."""

import sys
from contextlib import redirect_stdout
from typing import Any, NamedTuple

from recbole.data.transform import construct_transform
from recbole.utils import init_seed

from recbole_carca.config.recbole_config import Config
from recbole_carca.config.run_config import RunConfig
from recbole_carca.data.prepared_data import PreparedData
from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.errors import InputError
from recbole_carca.models.length_bucketing import replace_slow_layers
from recbole_carca.models.recbole_adapters import get_adapter
from recbole_carca.models.resolution import resolve_config


class ModelBundle(NamedTuple):
    """A model with its resolved config and its datasets. Each dataset's `config` is RecBole's view of that config."""

    config: RunConfig
    model: Any
    train: InteractionDataset
    valid: InteractionDataset
    test: InteractionDataset


def build_model(config: RunConfig, data: PreparedData) -> ModelBundle:
    """Resolve `config`, seed the global generators, and initialize the model."""
    config = resolve_config(config, data)
    recbole_config, adapter = Config(config), get_adapter(config.spec)
    splits = InteractionDataset(recbole_config, data).build()
    init_seed(config.training.seed, config.training.reproducibility)
    construct_transform(recbole_config)  # adds the names of its fields, which models read
    attribute_names = adapter.attach_attributes(config, splits[0])
    adapter.prepare_splits(splits)
    rejections = (AssertionError, NotImplementedError, ValueError) if config.spec.is_builtin else ()
    try:
        with redirect_stdout(sys.stderr):  # some models print, into what may be a command's JSON output
            model = config.spec.model_class(recbole_config, splits[0]).to(config.device)
    except rejections as error:
        raise InputError(f"{config.spec.name} does not accept this config or data: {error}") from error
    if adapter.ignores_padding:
        replace_slow_layers(model)
    if attribute_names:
        model.attribute_names = attribute_names
    return ModelBundle(config, model, *splits)
