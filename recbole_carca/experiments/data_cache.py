"""Prepare a data set once for many runs."""

from collections.abc import Iterable
from dataclasses import replace

from recbole_carca.config.run_config import PreparationConfig
from recbole_carca.data.preparation import prepare_data
from recbole_carca.data.prepared_data import PreparedData


class DataCache:
    """Holds one `PreparedData` for each distinct `PreparationConfig`."""

    def __init__(self, expected_configs: Iterable[PreparationConfig] = ()) -> None:
        """Data prepared with ratings for one of `expected_configs` also serves the models that read none."""
        self._rating_configs = [config for config in expected_configs if config.liked_rating is not None]
        self._entries: list[tuple[PreparationConfig, PreparedData]] = []  # val_interval may be unhashable

    def load(self, config: PreparationConfig) -> PreparedData:
        for cached_config, data in self._entries:
            if cached_config == config:
                return data
        source = next((other for other in self._rating_configs if replace(other, liked_rating=None) == config), None)
        data = self.load(source).drop_negative_feedback() if source else prepare_data(config)
        self._entries.append((config, data))
        return data
