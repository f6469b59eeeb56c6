"""Make RecBole's Dataset, which relies on chained assignment and element-wise `Series.agg`, correct on pandas 3."""

import warnings
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import wrapt
lazy import pandas as pd
lazy from recbole.utils import FeatureType

from recbole_carca.compat.hooks import Patch, create_module_proxy, patch_method, patch_module

_DATASET_MODULE = "recbole.data.dataset.dataset"
_is_loading_dataset = ContextVar("is_loading_dataset", default=False)


@patch_method(_DATASET_MODULE, "Dataset._from_scratch")
@patch_method("recbole.data.dataset.sequential_dataset", "SequentialDataset._benchmark_presets")
def _enter_loading_scope(wrapped: Patch, dataset: Any) -> None:
    # RecBole's chained assignments have no effect, and the patches below do their work.
    with (
        _is_loading_dataset.set(True),
        warnings.catch_warnings(action="ignore", category=pd.errors.ChainedAssignmentError),
    ):
        wrapped()


@patch_module(_DATASET_MODULE)
def _restore_elementwise_len(_: ModuleType) -> None:
    """`Series.agg(len)` must give the length of each sequence. Outside the loading scope pandas is unchanged."""

    @wrapt.patch_function_wrapper(pd.Series, "agg")
    def aggregate(wrapped: Patch, series: Any, args: Any, kwargs: Any) -> Any:
        return series.map(len) if _is_loading_dataset.get() and args == (len,) else wrapped(*args, **kwargs)


@patch_module(_DATASET_MODULE)
def _fill_empty_sequences(module: ModuleType) -> None:
    """`_load_feat` splits the cells of token_seq and float_seq columns, so an empty cell must be "", not NaN."""

    def read_csv(*args: Any, **kwargs: Any) -> Any:
        table = pd.read_csv(*args, **kwargs)
        return table.fillna({name: "" for name in table if name.endswith((":token_seq", ":float_seq"))})

    vars(module)["pd"] = create_module_proxy(pd, read_csv=read_csv)


@patch_method(_DATASET_MODULE, "Dataset._fill_nan")
def _fill_missing_scalars(wrapped: Patch, dataset: Any) -> None:
    """A missing token is the padding ID, and a missing float is the column's mean."""
    for table in (getattr(dataset, name) for name in dataset.feat_name_list):
        for field in table:
            if dataset.field2type[field] == FeatureType.TOKEN:
                table[field] = table[field].fillna(0)
            elif dataset.field2type[field] == FeatureType.FLOAT:
                table[field] = table[field].fillna(table[field].mean())
    wrapped()


@patch_method(_DATASET_MODULE, "Dataset._dataframe_to_interaction")
def _ignore_read_only_warning(wrapped: Patch, dataset: Any, data: Any) -> Any:
    """`Series.values` is flagged read-only, but the tensors replace the DataFrame and so own its memory."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="The given NumPy array is not writable")
        return wrapped(data)
