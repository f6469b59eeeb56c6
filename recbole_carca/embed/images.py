"""Item embeddings from images: the pooled last layer of a pretrained network, 2,048 numbers for ResNet-50."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np
from tqdm import tqdm
lazy import torch
lazy from PIL import Image, ImageOps
lazy from transformers import AutoImageProcessor, AutoModel

from recbole_carca.embed.job import Embedding, EmbeddingJob, wrap_model_errors
from recbole_carca.errors import InputError

_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
_BATCH_SIZE = 16
_MAX_IMAGE_SIDE = 1_024  # above any model input size; bounds the memory of a batch


def embed_images(
    dataset: str,
    images: str | Path,
    model: str | Path,
    *,
    data_path: str | Path | None = None,
    image_column: str | None = None,
    column: str = "image_vector",
    overwrite: bool = False,
    **config: Any,
) -> Embedding:
    """Embed each item's image, and store the embeddings beside the atomic files as the attribute `column`.

    Args:
        images: a directory that holds, at any depth, a file ITEM_ID.jpg (or .png, .webp and so on) for each item.
        model: an image model of the transformers library, by its Hugging Face name or its directory.
        image_column: the .item column with each item's file name, if not its id. Of a URL, the last part counts.
        config: `config_files`, `ITEM_ID_FIELD`, `field_separator`, `seq_separator` and `encoding`, as in training.
    """
    job = EmbeddingJob(dataset, data_path, column, overwrite, config)
    files, missing = _find_images(job, Path(images).expanduser(), image_column)
    encode = _load_encoder(model)
    items, embeddings = list(files), None
    embedded_ids: list[str] = []
    with tqdm(total=len(items), unit=" images", leave=False, disable=None) as progress:
        for start in range(0, len(items), _BATCH_SIZE):
            batch = {item: _open_image(files[item]) for item in items[start : start + _BATCH_SIZE]}
            missing |= {item: "an unreadable image" for item, image in batch.items() if image is None}
            if readable := {item: image for item, image in batch.items() if image is not None}:
                rows = encode(list(readable.values()))
                embeddings = np.empty((len(items), rows.shape[1]), np.float32) if embeddings is None else embeddings
                embeddings[len(embedded_ids) : len(embedded_ids) + len(rows)] = rows
                embedded_ids += readable
            progress.update(len(batch))
    if embeddings is None:
        raise InputError(f"No image can be read, for example {files[items[0]]}. Save them as JPEG or PNG.")
    return job.save_embeddings(embedded_ids, embeddings[: len(embedded_ids)], missing)


def _find_images(
    job: EmbeddingJob, directory: Path, image_column: str | None
) -> tuple[dict[str, Path], dict[str, str]]:
    if not directory.is_dir():
        raise InputError(f"There is no directory {directory}. Name the directory of images in --images.")
    paths: dict[str, list[Path]] = {}
    for path in sorted(directory.rglob("*")):
        if path.suffix.lower() in _SUFFIXES:
            for key in {path.name, path.relative_to(directory).as_posix()} if image_column else [path.stem]:
                paths.setdefault(key, []).append(path)
    if image_column:
        cells = job.read_item_texts([image_column], "--image_column").iloc[:, 0].str.replace("\\", "/", regex=False)
        keys = {item: cell if cell in paths else _extract_file_name(cell) for item, cell in cells.items()}
    else:
        keys = {item: item for item in job.read_item_ids()}
    matches = {item: paths[key] for item, key in keys.items() if key in paths}
    if not matches:
        expected_name = next(filter(None, keys.values()), "") + ("" if image_column else ".jpg")
        raise InputError(
            f"{directory} has no item's image, such as {expected_name!r}. Name files by id, or use --image_column."
        )
    for item, conflicts in matches.items():
        if len(conflicts) > 1:
            raise InputError(f"Both {conflicts[0]} and {conflicts[1]} could be the image of {item!r}. Keep one.")
    return {item: path for item, (path,) in matches.items()}, {item: "no image" for item in keys if item not in matches}


def _extract_file_name(cell: str) -> str:
    return PurePosixPath(unquote(cell.partition("?")[0]) if "://" in cell else cell).name


def _load_encoder(model: str | Path) -> Callable[[list[Any]], np.ndarray]:
    with wrap_model_errors(model, "microsoft/resnet-50") as name:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        network, loading_info = AutoModel.from_pretrained(
            name, trust_remote_code=False, use_safetensors=True, output_loading_info=True
        )
        network = network.to(device, torch.float32).eval()
        # A classifier's checkpoint may have no pooling layer, which then holds random weights.
        has_pooler = not any("pooler" in key for key in loading_info["missing_keys"])

        def encode(images: list[Any]) -> np.ndarray:
            with torch.inference_mode():
                pixels = processor(images=images, return_tensors="pt")["pixel_values"]
                output = getattr(network, "vision_model", network)(pixel_values=pixels.to(device))
                pooled = output.pooler_output if has_pooler else output.last_hidden_state[:, 0]
                return pooled.flatten(1).cpu().numpy()

        encode([Image.new("RGB", (64, 64))])  # a model of another modality fails here, with a message
    return encode


def _open_image(path: Path) -> Any:
    """Return the image in its EXIF orientation on a white background, or None if the file is corrupt."""
    try:
        with Image.open(path) as original:
            original.thumbnail((_MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE))
            image = (ImageOps.exif_transpose(original) or original).convert("RGBA")
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return None
    # Limit the aspect ratio to 8: the processor scales the short side, which could exhaust memory.
    image = image.resize([max(side, max(image.size) // 8, 8) for side in image.size])
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
