"""The vectorized filters keep the same interactions as stock RecBole's."""

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from recbole.config import Config
from recbole.data.dataset import Dataset

from recbole_carca import InputError
from recbole_carca.config.loader import load_config
from recbole_carca.data.filtering import filter_interactions
from recbole_carca.data.loading import load_tables
from recbole_carca.utils.paths import find_dataset
from tests.support import ITEM, START, TIME, USER, write_dataset

COUNT_INTERVALS = st.sampled_from([None, "[2,inf)", "(2,inf)", "[2,7]", "[1,6)", "[1,3];[5,inf)"])
VALUE_FILTERS = {
    "rating": st.sampled_from(["[2,inf)", "(1,5)", "[1,2];(3,5]"]),
    "action": st.just(["view", "buy"]),
    "price": st.sampled_from(["[1,inf)", "(0,6]"]),
    "brand": st.just(["b0", "b1"]),
}
FILTERS = st.fixed_dictionaries(
    {
        "rm_dup_inter": st.sampled_from([None, "first", "last"]),
        "val_interval": st.fixed_dictionaries({}, optional=VALUE_FILTERS),
        "filter_inter_by_user_or_item": st.booleans(),
        "user_inter_num_interval": COUNT_INTERVALS,
        "item_inter_num_interval": COUNT_INTERVALS,
    }
)


def filter_with_recbole(filters):
    """Return the times of the interactions that remain."""
    config = Config("BPR", "toy", config_dict={"load_col": None, "use_gpu": False} | filters)
    try:
        dataset = Dataset(config)
    except ValueError as error:
        assert "is empty" in str(error)
        return []
    return sorted(dataset.inter_feat["timestamp"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40, phases=[Phase.generate])
@given(st.randoms(use_true_random=True), FILTERS)
def test_filters_match_recbole(rng, filters):
    # The times are distinct, as RecBole's sort for rm_dup_inter is not stable.
    rows = [
        (f"u{rng.randrange(12)}", f"i{rng.randrange(10)}", START + time, rng.randint(1, 5), action)
        for time, action in zip(rng.sample(range(999), 70), rng.choices(["view", "buy", "cart"], k=70), strict=True)
    ]
    items = [(f"i{item}", float(item), f"b{item % 3}") for item in range(1, 12)]  # i0 is unlisted
    write_dataset(
        pd.DataFrame(rows, columns=[USER, ITEM, TIME, "rating:float", "action:token"]),
        pd.DataFrame(items, columns=[ITEM, "price:float", "brand:token"]),
    )
    # Without this key RecBole keeps the interactions of an item that val_interval rejects, and we drop them.
    if filters["val_interval"].keys() & {"price", "brand"}:
        filters = filters | {"filter_inter_by_user_or_item": True}
    config = load_config("BPR", "toy", [], filters)
    tables = load_tables(
        find_dataset("toy", None), config.data, config.features, filter_columns=filters["val_interval"]
    )
    if expected := filter_with_recbole(filters):
        assert sorted(filter_interactions(tables, config.data)["timestamp"]) == expected
    else:
        with pytest.raises(InputError, match="No interaction is left"):
            filter_interactions(tables, config.data)
