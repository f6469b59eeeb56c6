"""Item embeddings from text, with sentence-transformers."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_carca.embed.job import Embedding, EmbeddingJob, wrap_model_errors
from recbole_carca.errors import InputError


def embed_text(
    dataset: str,
    columns: str | Sequence[str],
    model: str | Path,
    *,
    data_path: str | Path | None = None,
    column: str = "text_vector",
    overwrite: bool = False,
    **config: Any,
) -> Embedding:
    """Embed each item's text, and store the embeddings beside the atomic files as the attribute `column`.

    Args:
        columns: those of the .item file to read. An item's cells are joined in this order.
        model: a sentence-transformers model, by its Hugging Face name or its directory.
        config: `config_files`, `ITEM_ID_FIELD`, `field_separator`, `seq_separator` and `encoding`, as in training.
    """
    job = EmbeddingJob(dataset, data_path, column, overwrite, config)
    cells = job.read_item_texts([columns] if isinstance(columns, str) else list(columns), "--text")
    # Tags hold underscores for their spaces.
    joined = [". ".join(filter(None, row)).replace("_", " ") for row in cells.to_numpy()]
    texts = pd.Series(joined, cells.index, dtype=object)
    missing, texts = dict.fromkeys(texts.index[texts == ""], "no text"), texts[texts != ""]
    if texts.empty:
        raise InputError(f"No item has text in {list(cells)}. Name other columns in --text.")
    with wrap_model_errors(model, "sentence-transformers/all-MiniLM-L6-v2") as name:
        from sentence_transformers import SentenceTransformer

        encoder = SentenceTransformer(name, trust_remote_code=False, model_kwargs={"use_safetensors": True})
        encoder.encode(["a"], show_progress_bar=False)  # a model of another modality fails here, with a message
    codes, distinct_texts = pd.factorize(texts)
    embeddings = encoder.encode(distinct_texts.tolist(), show_progress_bar=sys.stderr.isatty())
    return job.save_embeddings(texts.index.tolist(), embeddings[codes], missing)
