"""Embedding, with tiny random networks that are saved in the layout of pretrained ones."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from recbole_carca import InputError, embed_images, embed_text
from recbole_carca.data.vector_file import read_vectors
from tests.support import ITEM, build_splits, generate_random_interactions, run_command, write_dataset

TITLES = ["red tent", "blue stove", "", "red tent", "blue tent"]
COLORS = {"i0": "red", "i1": "blue", "i3": "red"}


@pytest.fixture(autouse=True)
def shop_dataset(isolate_environment):
    items = {
        ITEM: [f"i{number}" for number in range(5)],
        "title:token_seq": TITLES,
        "tags:token_seq": ["", "camp_stove", "", "", ""],
        "photo:token": ["https://shop.example/a/my%20tent.png?v=2", "sub\\stove.png", "", "", ""],
        "price:float": range(5),
    }
    write_dataset(generate_random_interactions(6, 5, 5), items)


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    from transformers import BertConfig, BertModel, BertTokenizer

    directory = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "red", "blue", "tent", "stove", "camp"]
    (directory / "vocab.txt").write_text("\n".join(words))
    BertTokenizer.from_pretrained(directory).save_pretrained(directory)
    BertModel(BertConfig(vocab_size=len(words), hidden_size=12, num_hidden_layers=1)).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def image_model(tmp_path_factory):
    from transformers import ResNetConfig, ResNetModel

    directory = tmp_path_factory.mktemp("resnet")
    torch.manual_seed(0)
    ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])).save_pretrained(directory)
    processor = '{"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 32}}'
    (directory / "preprocessor_config.json").write_text(processor)
    return directory


def write_images(colors):
    for name, color in colors.items():
        path = Path("images", f"{name}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGBA", (40, 30), color).save(path)
    return "images"


def load_embeddings(embedding):
    return dict(zip(*read_vectors(embedding.path), strict=True))


def test_text_embeddings_match_encoder_and_load_in_training(text_model, capsys):
    from sentence_transformers import SentenceTransformer

    assert run_command("embed", "--dataset", "toy", "--text", "Title,tags", "--model", text_model) == 0
    assert "1 items have no text, such as ['i2']" in capsys.readouterr().out
    ids, vectors = read_vectors(Path("dataset/toy/toy.text_vector.npz"))
    expected = SentenceTransformer(str(text_model)).encode(["red tent", "blue stove. camp stove", *TITLES[3:]])
    assert ids == ["i0", "i1", "i3", "i4"] and not np.allclose(expected[0], expected[3], atol=1e-3)
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
    assert build_splits("toy")[0].data.attributes["text_vector"].dense_features.shape == (6, 12)


def test_images_match_by_id_and_corrupt_files_are_reported(image_model):
    write_images(COLORS)
    Path("images/i2.JPG").write_text("not a picture")
    embedding = embed_images("toy", "images", image_model)
    vectors = load_embeddings(embedding)
    assert list(vectors) == list(COLORS) and embedding.width == 16
    assert embedding.missing == {"i2": "an unreadable image", "i4": "no image"}
    assert np.allclose(vectors["i0"], vectors["i3"]) and not np.allclose(vectors["i0"], vectors["i1"])


def test_image_column_lookup_and_white_background(image_model):
    directory = write_images({"my tent": (0, 0, 0, 0), "sub/stove": "white"})
    vectors = load_embeddings(embed_images("toy", directory, image_model, image_column="photo"))
    assert list(vectors) == ["i0", "i1"] and vectors["i0"].any()
    np.testing.assert_allclose(vectors["i0"], vectors["i1"], atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--text title", "Name a model"),
        ("--text title --model ./absent", "no model directory"),
        ("--text titel", "nearest is 'title'"),
        ("--text price", "holds numbers"),
        ("--text title --column Price", "Choose another --column"),
        ("--text title --column mine", "--overwrite"),
        ("--text title --image_column photo", "no meaning beside --text"),
        ("--text title --epochs=3", "Unknown key 'epochs'"),
        ("--text title --column=", "column name ''"),
        ("--text title --field_separator=ab", "field_separator='ab'"),
        ("--text title --encoding=klingon", "Unknown encoding"),
        ("--images absent", "no directory absent"),
        ("--images dataset", "has no item's image, such as 'i0.jpg'"),
        ("--images images", "could be the image of 'i0'"),
    ],
)
def test_invalid_flags_fail_before_model_loading(capsys, flags, message):
    write_images({"i0": "red", "old/i0": "blue"})
    Path("dataset/toy/toy.mine.npz").write_text("mine")
    assert run_command("embed", "--dataset", "toy", *flags.split()) == 2
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in Path("dataset/toy").glob("*.npz")] == ["mine"]


def test_model_of_wrong_modality_is_rejected(text_model, image_model):
    with pytest.raises(InputError, match="Cannot load the model"):
        embed_images("toy", write_images(COLORS), text_model)
    with pytest.raises(InputError, match="Cannot load the model"):
        embed_text("toy", "title", image_model)


def test_pickled_weights_are_not_loaded(image_model):
    from safetensors.torch import load_file

    Path("old").mkdir()
    for file in image_model.glob("*.json"):
        Path("old", file.name).write_text(file.read_text())
    torch.save(load_file(image_model / "model.safetensors"), "old/pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        embed_images("toy", write_images(COLORS), Path("old"))


def test_missing_extra_is_named_in_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match=r"\.\[embed\]"):
        embed_text("toy", "title", Path())


def test_item_id_field_and_separators_are_read_from_flags_and_property_files(text_model, image_model):
    expected = load_embeddings(embed_text("toy", "title", text_model, column="expected"))["i0"]
    Path("dataset/toy/toy.item").write_text("sku:token,title:token_seq\né,red;tent\n", encoding="cp1252")
    Path("dataset/toy/toy.inter").write_text("user_id:token,sku:token\nu,b\n")
    Path("format.yaml").write_text("ITEM_ID_FIELD: sku\nfield_separator: ','\nencoding: cp1252\nepochs: 3\n")
    flags = ("--text", "title", "--model", text_model, "--config_files", "format.yaml", "--seq_separator=;")
    assert run_command("embed", "--dataset", "toy", *flags) == 0
    ids, embeddings = read_vectors(Path("dataset/toy/toy.text_vector.npz"))
    assert ids == ["é"]
    np.testing.assert_allclose(embeddings[0], expected, atol=1e-5)
    config = {"ITEM_ID_FIELD": "sku", "field_separator": ",", "encoding": "cp1252"}
    assert embed_images("toy", write_images({"b": "red"}), image_model, **config).missing == {"é": "no image"}
