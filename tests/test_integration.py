"""After `import recbole_carca`, RecBole's own functions find the native models, and built-in models work as before."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.quick_start import objective_function, run_recbole
from recbole.trainer import Trainer
from recbole.utils import get_model, get_trainer
from safetensors.torch import load_file

from recbole_carca import CARCA, InputError, Recommender, registry
from tests.support import QUIET, ROOT, SMALL, load_synthetic_tables, run_training, write_dataset

STOCK = QUIET | {"epochs": 1, "load_col": {"inter": ["user_id", "item_id", "timestamp"]}, "train_neg_sample_args": None}


@pytest.mark.parametrize("model", registry.list_native_models())
def test_stock_runner_matches_pipeline_and_saves_model(model):
    dataset = write_dataset(*load_synthetic_tables())
    actual = run_recbole(model, dataset, config_dict=QUIET | SMALL | {"epochs": 2})
    (directory,) = Path("saved").iterdir()
    expected = run_training(model, dataset, epochs=2, **SMALL)
    assert actual["test_result"] == expected["test_result"]
    weights = (load_file(Path(path, "model.safetensors")) for path in (directory, expected["run_dir"]))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_objective_function_trains_native_model():
    overrides = QUIET | SMALL | {"model": "CTA", "dataset": write_dataset(*load_synthetic_tables()), "epochs": 1}
    result = objective_function(overrides, saved=False)
    assert result["best_valid_score"] == result["best_valid_result"]["ndcg@10"] > 0


def test_native_model_works_with_stock_trainer_and_loaders():
    config = Config(
        "CARCA",
        write_dataset(*load_synthetic_tables()),
        config_dict=QUIET | SMALL | {"train_batch_size": 64, "epochs": 6},
    )
    train, _, test = data_preparation(config, create_dataset(config))
    trainer = Trainer(config, get_model("CARCA")(config, train._dataset))
    trainer.fit(train, saved=False, verbose=False)
    assert trainer.evaluate(test, load_best_model=False)["gauc"] > 0.65


def test_stock_config_validates_native_keys():
    with pytest.raises(InputError, match="nearest is 'n_layers'"):
        Config("CARCA", "synthetic", config_dict={"n_layer": 1})


def test_builtin_model_keeps_stock_pipeline_and_reloads_checkpoint():
    dataset = write_dataset(*load_synthetic_tables(10))
    config = Config("GRU4Rec", dataset, config_dict=STOCK)
    assert type(create_dataset(config)).__name__ == "SequentialDataset"
    assert get_trainer(config["MODEL_TYPE"], "GRU4Rec") is Trainer and get_model("Pop").__module__.startswith(
        "recbole."
    )
    result = run_recbole("GRU4Rec", dataset, config_dict=STOCK | {"metrics": ["MRR", "ItemCoverage"]})
    assert result["test_result"]["itemcoverage@10"] > 0


def test_untrusted_checkpoint_is_not_unpickled():
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    config = Config("GRU4Rec", write_dataset(*load_synthetic_tables(10)), config_dict=STOCK)
    train, _, test = data_preparation(config, create_dataset(config))
    trainer = Trainer(config, get_model("GRU4Rec")(config, train._dataset))
    trainer.fit(train, verbose=False)
    torch.save({"state_dict": Payload()}, trainer.saved_model_file)
    with pytest.raises(Exception, match="Weights only"):
        trainer.evaluate(test)
    assert not Path("ran").exists()


def test_import_after_recbole():
    code = "from recbole.config import Config; import recbole_carca; print(Config('CTA', 'synthetic')['window_size'])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "8"


def test_assignment_to_stock_config_takes_effect():
    config = Config("CARCA", write_dataset(*load_synthetic_tables(10)), config_dict=QUIET | SMALL)
    config["hidden_size"], config["epochs"], config["topk"], config["custom_key"] = 8, 2, [3, 10], 1
    config["eval_args"]["mode"]["test"] = "uni5"
    train, _, test = data_preparation(config, create_dataset(config))
    trainer = get_trainer(config["MODEL_TYPE"], "CARCA")(config, get_model("CARCA")(config, train._dataset))
    trainer.fit(train, saved=False, verbose=False)
    assert trainer.model.items.id_embedding.shape[1] == 8 and len(trainer.history) == 2 and config["custom_key"] == 1
    assert "hit@3" in trainer.evaluate(test) and trainer.ranking.ranks.max() <= 6


def test_unregistered_subclass_trains_like_its_base_class():
    class Mine(CARCA):
        pass

    dataset = write_dataset(*load_synthetic_tables(10))
    actual, expected = (run_training(model, dataset, epochs=1, **SMALL) for model in (Mine, CARCA))
    assert actual["model"] == "Mine" and actual["test_result"] == expected["test_result"]


CUSTOM_MODEL_SOURCE = """
from pathlib import Path

from torch import nn

from recbole_carca import register_model
from recbole_carca.models.base import SequenceModel
from recbole_carca.models.config import SequenceModelConfig
from recbole_carca.nn.heads import DotHead, Network


class RecurrentConfig(SequenceModelConfig):
    n_layers: int


class RecurrentNetwork(Network):
    def __init__(self, hidden_size, n_layers):
        super().__init__()
        self.rnn = nn.GRU(hidden_size, hidden_size, n_layers, batch_first=True)

    def forward(self, batch, embeddings):
        return DotHead(batch.gather_last(self.rnn(embeddings)[0]))

    def explain(self, batch, embeddings, candidate):
        return {}


@register_model(config_schema=RecurrentConfig, property_file=Path(__file__).with_suffix(".yaml"))
class Recurrent(SequenceModel):
    def build_network(self, data):
        return RecurrentNetwork(self.options.hidden_size, self.options.n_layers)
"""


def test_registered_model_is_found_by_name(monkeypatch):
    monkeypatch.setattr(registry, "_SPECS", dict(registry._SPECS))
    Path("recurrent.py").write_text(CUSTOM_MODEL_SOURCE)
    Path("recurrent.yaml").write_text("n_layers: 2\nhidden_size: 8\nepochs: 1\nenable_amp: false\n")
    model_class = runpy.run_path(str(Path("recurrent.py").resolve()))["Recurrent"]
    dataset = write_dataset(*load_synthetic_tables(10))
    result = run_training("Recurrent", dataset)
    assert load_file(Path(result["run_dir"], "model.safetensors"))["network.rnn.weight_hh_l1"].shape == (24, 8)
    assert get_model("Recurrent") is model_class
    assert run_recbole("Recurrent", dataset, config_dict=QUIET)["test_result"] == result["test_result"]
    assert len(Recommender(result["run_dir"]).recommend(user="u001", topk=3)) == 3
    with pytest.raises(InputError, match="nearest is 'n_layers'"):
        run_training("Recurrent", dataset, n_layer=1)
