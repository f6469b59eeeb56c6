"""RecBole's own dataset classes on pandas 3, against hand-computed values.

IDs follow first appearance, and row 0 of each feature table is padding. Item d has no row in the .item file.
"""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset

ROOT = Path(__file__).parents[2]
FILES = {
    "inter": """user_id:token,item_id:token,timestamp:float,rating:float
u,a,1,1
u,b,2,
u,c,3,5
v,d,4,3
v,a,5,3
""",
    "item": """item_id:token,brand:token,price:float,tags:token_seq,vector:float_seq,pair:float_seq
a,x,10,red big,0 2,1 2
b,,,,,3 4
c,y,40,big new old,4 8 6,5 9
""",
    "user": "user_id:token,city:token,age:float\nv,rome,30\n",
}

pytestmark = pytest.mark.filterwarnings("error::pandas.errors.ChainedAssignmentError")


def load_dataset(model="BPR", files=FILES, **overrides):
    directory = Path("dataset", "toy")
    directory.mkdir(parents=True)
    for suffix, text in files.items():
        (directory / f"toy.{suffix}").write_text(text)
    config = {"field_separator": ",", "load_col": None, "use_gpu": False, "filter_inter_by_user_or_item": False}
    return create_dataset(Config(model, "toy", config_dict=config | overrides))


def encode_dataset(*args, **kwargs):
    dataset = load_dataset(*args, **kwargs)
    dataset._change_feat_format()
    return dataset


def assert_values(actual, expected):
    torch.testing.assert_close(actual, torch.tensor(expected, dtype=actual.dtype))


def test_missing_tokens_are_padding():
    dataset = encode_dataset()
    assert_values(dataset.item_feat["brand"], [0, 1, 0, 2, 0])
    assert_values(dataset.user_feat["city"], [0, 0, 1])


def test_missing_floats_are_column_mean():
    dataset = encode_dataset()
    assert_values(dataset.item_feat["price"], [25, 10, 25, 40, 25])
    assert_values(dataset.user_feat["age"], [30, 30, 30])
    assert_values(dataset.inter_feat["rating"], [1, 3, 5, 3, 3])


def test_sequences_with_empty_cells_are_zero_padded():
    dataset = encode_dataset()
    assert dataset.field2id_token["tags"].tolist() == ["[PAD]", "red", "big", "new", "old"]
    assert_values(dataset.item_feat["tags"], [[0, 0, 0], [1, 2, 0], [0, 0, 0], [2, 3, 4], [0, 0, 0]])
    assert_values(dataset.item_feat["vector"], [[0, 0, 0], [0, 2, 0], [0, 0, 0], [4, 8, 6], [0, 0, 0]])


def test_seq_len_truncates_sequences():
    assert_values(encode_dataset(seq_len={"tags": 1}).item_feat["tags"], [[0], [1], [0], [2], [0]])


def test_min_max_normalization():
    items = encode_dataset(normalize_all=True).item_feat
    assert_values(items["price"], [0.5, 0, 0.5, 1, 0.5])
    assert_values(items["vector"], [[0, 0, 0], [0, 0.25, 0], [0, 0, 0], [0.5, 1, 0.75], [0, 0, 0]])
    assert_values(items["pair"], [[0, 0], [0, 0.125], [0.25, 0.375], [0.5, 1], [0, 0]])


def test_numerical_features_are_value_and_bucket_pairs():
    items = encode_dataset(numerical_features=["price", "vector"]).item_feat
    assert_values(items["price"], [[25, 1], [10, 1], [25, 1], [40, 1], [25, 1]])
    assert_values(items["vector"][1:4], [[[0, 1], [2, 1], [0, 0]], [[0, 0]] * 3, [[4, 1], [8, 1], [6, 1]]])


def test_equal_width_discretization():
    discretization = {field: {"method": "ED", "bucket": 3} for field in ("price", "vector")}
    dataset = encode_dataset(numerical_features=["price", "vector"], discretization=discretization)
    assert_values(dataset.item_feat["price"], [[1, 2], [1, 1], [1, 2], [1, 3], [1, 2]])  # boundaries at 20 and 30
    assert_values(dataset.item_feat["vector"][1:4, :, 1], [[1, 1, 0], [0, 0, 0], [2, 3, 3]])  # at 8/3 and 16/3
    assert dataset.field2bucketnum["price"] == dataset.field2bucketnum["vector"] == 4


def test_logarithmic_discretization():
    dataset = encode_dataset(numerical_features=["price"], discretization={"price": {"method": "LD"}})
    assert_values(dataset.item_feat["price"][:, 1], [1, 0, 1, 2, 1])  # ranks of floor(ln(x)^2 + 1): 6, 11, 14


def test_filters_and_labels():
    dataset = encode_dataset(
        val_interval={"timestamp": "[2,inf)", "brand": ["y"]},
        filter_inter_by_user_or_item=True,
        rm_dup_inter="first",
        user_inter_num_interval="[1,inf)",
        threshold={"rating": 4},
        files={"inter": FILES["inter"] + "v,d,6,5\n", "item": FILES["item"] + "d,y,20,red,1,1 1\n"},
    )
    assert dataset.field2id_token["item_id"].tolist() == ["[PAD]", "c", "d"]
    assert_values(dataset.inter_feat["label"], [1, 0])
    assert_values(dataset.item_feat["tags"], [[0, 0, 0], [1, 2, 3], [4, 0, 0]])


def test_sequential_dataset_fills_history_columns():
    dataset = encode_dataset("GRU4Rec", train_neg_sample_args=None, MAX_ITEM_LIST_LENGTH=2)
    assert_values(dataset.inter_feat["item_id_list"], [[1, 0], [1, 2], [4, 0]])
    assert_values(dataset.inter_feat["rating_list"], [[1, 0], [1, 3], [3, 0]])


def test_benchmark_files_have_per_row_history_lengths():
    header = "user_id:token,item_id_list:token_seq,item_id:token\n"
    files = {"train.inter": header + "u,a,b\nu,a b,c\n", "test.inter": header + "u,a b c,d\n"}
    config = {"benchmark_filename": ["train", "test"], "alias_of_item_id": ["item_id_list"]}
    train, test = load_dataset("GRU4Rec", files, train_neg_sample_args=None, **config).build()
    assert_values(train.inter_feat["item_length"], [1, 2])
    assert_values(test.inter_feat["item_length"], [3])
    assert_values(train.inter_feat["item_id_list"], [[4, 0, 0], [4, 1, 0]])  # targets are numbered first


def test_knowledge_graph_remaps_item_sequences():
    files = {
        "inter": "user_id:token,item_id:token\nu,a\nu,b\nv,c\n",
        "item": "item_id:token,related:token_seq\na,b c\nb,\nc,a\n",
        "kg": "head_id:token,relation_id:token,tail_id:token\nA,r,E\n",
        "link": "item_id:token,entity_id:token\na,A\n",
    }
    dataset = encode_dataset("CKE", files, alias_of_item_id=["related"], load_col=dict.fromkeys(files, "*"))
    assert dataset.field2id_token["entity_id"].tolist() == ["[PAD]", "b", "c", "A", "E"]  # linked items come last
    assert_values(dataset.item_feat["related"], [[0, 0], [0, 0], [3, 0], [1, 2]])
    assert_values(dataset.kg_feat["head_id"], [3])


def test_pandas_is_unchanged_outside_loading():
    load_dataset()
    assert pd.Series([[1], [2, 3], []]).agg(len) == 3


def test_patches_apply_when_recbole_is_imported_first():
    code = """
import contextlib, sys, warnings, recbole.data.dataset
from tests.compat import test_stock_dataset as tests
assert "recbole_carca" not in sys.modules
import recbole_carca
from recbole.quick_start import run_recbole
warnings.filterwarnings("error", message="The given NumPy array is not writable")
for name, test in vars(tests).items():
    if name.startswith("test_") and "imported_first" not in name:
        tests.Path(name).mkdir()
        with contextlib.chdir(name):
            test()
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
