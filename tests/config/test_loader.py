from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from recbole_carca import InputError, registry
from recbole_carca.config.groups import RUNTIME_KEYS
from recbole_carca.config.loader import load_config
from recbole_carca.config.property_files import merge_layers, parse_values
from recbole_carca.utils.paths import PROPERTIES_DIRECTORY
from tests.support import ROOT


def load_from_text(text, model=None, **overrides):
    Path("mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(model, "synthetic", ["mine.yaml"], overrides)


def test_nested_keys_merge_and_later_layers_win():
    config = load_from_text(
        "epochs: 3\nseed: 1\neval_args:\n  mode: uni100\n", epochs="4", **{"eval_args.mode.test": "full"}
    ).to_dict()
    assert (config["epochs"], config["seed"]) == (4, 1)
    assert config["eval_args"]["split"] == {"LS": "valid_and_test"}
    assert config["eval_args"]["mode"] == {"valid": "uni100", "test": "full"}


def test_later_extends_entries_take_precedence():
    Path("first.yaml").write_text("epochs: 5\nseed: 3\n")
    Path("second.yaml").write_text("seed: 4\n")
    Path("mine.yaml").write_text("extends: [first.yaml, protocol/uni100, second.yaml]\n")
    config = load_config(None, "synthetic", ["mine.yaml"]).to_dict()
    assert (config["epochs"], config["seed"], config["eval_args"]["mode"]["test"]) == (5, 4, "uni100")


def test_extends_resolves_shipped_names_and_relative_paths():
    Path("shared").mkdir()
    Path("shared/base.yaml").write_text("extends: paper/carca_men\nepochs: 5\nseed: 3\n")
    Path("shared/mine.yaml").write_text("extends: base.yaml\nseed: 4\n")
    config = load_config(None, "synthetic", ["shared/mine.yaml"]).to_dict()
    assert (config["hidden_size"], config["residual"], config["epochs"], config["seed"]) == (
        390,
        "multiplicative",
        5,
        4,
    )


@pytest.mark.parametrize(
    "text", [b"\xef\xbb\xbfepochs: 7\r\n", "epochs: 7".encode("utf-16"), "epochs: '7'", "epochs: 7.0"]
)
def test_property_file_encodings_and_number_formats(text):
    assert load_from_text(text).training.epochs == 7


def test_comment_only_file_is_empty():
    assert load_from_text("# nothing yet\n").export() == load_config(None, "synthetic").export()


@pytest.mark.parametrize(
    ("model", "text", "message"),
    [
        ("CARCA", "epoch: 3", "nearest is 'epochs'"),
        ("CARCA", "Learning_Rate: 1", "nearest is 'learning_rate'"),
        ("CARCA", "kernels: [linear]", "Unknown setting 'kernels' for CARCA"),
        ("carca", "", "nearest is 'CARCA'"),
        ("SASREC", "", "nearest is 'SASRec'"),
        ("DeepFM", "", "neither a sequential nor a general model"),
        ("CARCA", "eval_args: {mdoe: full}", "nearest is 'mode'"),
        ("CARCA", "eval_args: {split: {RS: [8, 1, 1]}}", "leave one out"),
        ("CARCA", "time_context: dates", "nearest is 'date'"),
        ("CARCA", "loss_type: bpr", "nearest is 'BPR'"),
        ("CARCA", "dropout_prob: 1.5", "dropout_prob=1.5"),
        ("CARCA", "learning_rate: 0,01", "learning_rate='0,01'"),
        ("CARCA", "epochs: 0", "epochs=0"),
        ("CARCA", "n_heads: 3", "multiple of n_heads"),
        ("CARCA", "residual: multiplicative", "architecture: carca"),
        ("CARCA", "metrics: [RMSE]", "ranking metric"),
        ("CARCA", "valid_metric: NDCG@20", "nearest is 'ndcg@10'"),
        ("CARCA", "request_fields: [item_id]", "not context"),
        ("CARCA", "normalize_all: true", "not supported"),
        ("CARCA", "user_inter_num_interval: 5", "interval in quotes"),
        ("CARCA", "epochs: 1\nepochs: 2", "set twice"),
        ("CARCA", "epochs=1", "key: value"),
        ("CARCA", "eval_args:\n\tmode: full", "not valid YAML"),
        ("CARCA", "extends: mine.yaml", "extends itself"),
        ("CARCA", "extends: protocol/uni10", "nearest is 'protocol/uni100'"),
        ("CTA", "kernels: [exp]", "nearest is 'exponential'"),
        ("CTA", "window_size: 64", "MAX_ITEM_LIST_LENGTH"),
        ("AttentionRBM", "hidden_units: 6", "multiple of 4"),
        ("AttentionRBM", "rbm_training: cd\nloss_type: BPR", "needs loss_type"),
        ("SASRec", "hidden_dropout_prob: 2", "below 1"),
        ("SASRec", "n_layers: two", "n_layers='two'"),
    ],
)
def test_invalid_config_error_includes_hint(model, text, message):
    with pytest.raises(InputError, match=message):
        load_from_text(text, model)


def test_values_are_not_evaluated():
    expression = "__import__('pathlib').Path('ran').touch()"
    for text, overrides in [("", {"seed": expression}), ("seed: !!python/object/apply:os.mkdir [ran]", {})]:
        with pytest.raises(InputError):
            load_from_text(text, **overrides)
    assert not Path("ran").exists()


def test_defaults_do_not_depend_on_dataset_name():
    assert (
        load_config("CARCA", "ml-100k").export() | {"dataset": "synthetic"}
        == load_config("CARCA", "synthetic").export()
    )


@pytest.mark.parametrize(
    "file",
    [
        file
        for category in ("paper", "protocol", "dataset")
        for file in sorted(PROPERTIES_DIRECTORY.glob(f"{category}/*"))
    ],
    ids=lambda file: file.stem,
)
def test_shipped_property_file_round_trips_through_export(file):
    exported = load_config(None, "synthetic", [f"{file.parent.name}/{file.stem}"]).export()
    assert load_from_text(yaml.safe_dump(exported)).export() == exported


def test_builtin_model_configs_round_trip_through_export():
    for model in registry.list_builtin_models():
        exported = load_config(model, "synthetic").export()
        assert load_from_text(yaml.safe_dump(exported)).export() == exported


@pytest.mark.parametrize("model", registry.list_native_models())
def test_every_key_is_documented(model):
    docs = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    assert [
        key for key in load_config(model, "synthetic").export().keys() | RUNTIME_KEYS if f"`{key}`" not in docs
    ] == []


KEYS = st.sampled_from("abc")
NESTED = st.dictionaries(KEYS, st.dictionaries(KEYS, st.integers()))


@given(NESTED, NESTED)
def test_dotted_keys_equal_nested_keys(earlier, later):
    dotted = {f"{outer}.{inner}": str(value) for outer, group in later.items() for inner, value in group.items()}
    merged = merge_layers(earlier, parse_values(dotted))
    for outer in earlier | later:
        assert merged.get(outer, {}) == earlier.get(outer, {}) | later.get(outer, {})


@pytest.mark.parametrize(
    "content, cause",
    [(b"dataset:", "dataset is empty"), (b"encoding: hex", "Unknown encoding"), (b"# caf\xe9 \n", "not UTF-8")],
)
def test_invalid_file_error_names_cause(content, cause, tmp_path):
    (tmp_path / "mine.yaml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_config(config_file_list=["mine.yaml"])
