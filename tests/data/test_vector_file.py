"""A vector file trains like a float_seq column, or is rejected with the cause."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recbole_carca import InputError
from recbole_carca.data.vector_file import get_new_vector_path, read_vectors, save_vectors
from tests.support import ITEM, build_splits, generate_random_interactions, run_training, write_dataset

IDS = [f"i{number}" for number in range(12)]
VECTORS = np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32)
INTERACTIONS = generate_random_interactions(20, 12, 6)
BRANDS = {ITEM: IDS, "brand:token": ["a", "b"] * 6}


def write_vectors(column, ids, vectors, overwrite=False):
    path = get_new_vector_path(Path("dataset/toy"), "toy", column, overwrite)
    save_vectors(path, ids, vectors)
    return path


def load_attributes(name="toy", **overrides):
    return build_splits(name, **overrides)[0].data.attributes


@pytest.mark.parametrize("listed_count", [0, 7, 12])
def test_vector_file_equals_float_seq_column(listed_count):
    write_dataset(
        INTERACTIONS, {ITEM: IDS[:10], "look:float_seq": [" ".join(map(str, row)) for row in VECTORS[:10]]}, "text"
    )
    write_dataset(INTERACTIONS, pd.DataFrame(BRANDS)[:listed_count] if listed_count else None)
    write_vectors("look", pd.Series(IDS[9::-1]), VECTORS[9::-1])
    expected, actual = load_attributes("text")["look"], load_attributes()["look"]
    np.testing.assert_array_equal(actual.dense_features, expected.dense_features)
    assert actual.dense_features.any() and actual.tokens.sum() == expected.tokens.sum() == 2


def test_load_col_and_unload_col_select_vector_files():
    write_dataset(INTERACTIONS, BRANDS)
    write_vectors("look", IDS, VECTORS)
    Path("dataset/toy/toy.broken.npz").write_text("never opened")
    assert list(load_attributes(unload_col={"item": ["Broken"]})) == ["brand", "look"]
    assert list(load_attributes(load_col={"item": ["look"]})) == ["look"]
    assert list(load_attributes(load_col={"item": ["brand"]})) == ["brand"]
    assert not load_attributes(load_col={"inter": ["user_id"]})
    with pytest.raises(InputError, match="nearest is 'look'"):
        load_attributes(load_col={"item": ["looks"]})


def test_model_trains_on_compressed_float16_file(log_text):
    write_dataset([(user, item[1:], time) for user, item, time in INTERACTIONS])
    np.savez_compressed("dataset/toy/toy.look.npz", ids=np.arange(12), vectors=VECTORS.astype(np.float16))
    result = run_training("CARCA", "toy", epochs=1)
    assert "look: 5 standardized numbers" in log_text() and result["test_result"]["ndcg@10"] > 0


def make_vectors_with_value(value):
    vectors = VECTORS.astype(np.float64)
    vectors[3, 1] = value
    return vectors


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"ids": np.array(IDS, dtype=object)}, "not a vector file.*dtype=str"),
        ({"ids": np.arange(12.0)}, "text or integers"),
        ({"ids": ["i1", *IDS[1:]]}, "'i1' has two rows"),
        ({"ids": [name.upper() for name in IDS]}, "describes no item"),
        ({"vectors": VECTORS.T}, "a row for each of the 12 ids"),
        ({"vectors": make_vectors_with_value(np.nan)}, "'i3' holds NaN"),
        ({"vectors": make_vectors_with_value(1e300)}, "'i3' holds NaN or infinity"),
    ],
)
def test_invalid_arrays_are_rejected(arrays, message):
    write_dataset(INTERACTIONS)
    np.savez("dataset/toy/toy.look.npz", **{"ids": IDS, "vectors": VECTORS} | arrays)
    with pytest.raises(InputError, match=message):
        load_attributes()


def test_corrupt_and_foreign_files_are_rejected():
    np.savez("unnamed.npz", IDS, VECTORS)
    Path("cut.npz").write_bytes(Path("unnamed.npz").read_bytes()[:-40])
    Path("empty.npz").touch()
    for name in ("unnamed.npz", "cut.npz", "empty.npz"):
        with pytest.raises(InputError, match=f"{name} is not a vector file"):
            read_vectors(Path(name))


def test_existing_file_is_preserved_without_overwrite():
    write_dataset(INTERACTIONS, BRANDS)
    path = write_vectors("look", IDS, VECTORS)
    with pytest.raises(InputError, match="--overwrite"):
        write_vectors("Look", IDS, VECTORS)
    with pytest.raises(InputError, match="a row for each"):
        write_vectors("look", IDS, VECTORS[:3], overwrite=True)
    np.testing.assert_array_equal(read_vectors(path)[1], VECTORS)
    path.rename(path.with_name("toy.brand.npz"))
    with pytest.raises(InputError, match="repeats the item column 'brand'"):
        load_attributes()
