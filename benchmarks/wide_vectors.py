"""Peak memory of a short training run with an image embedding for each item, beside the same run without them.

python benchmarks/wide_vectors.py [--items 170000] [--embedding_dim 2048] [--KEY=VALUE ...]

The default sizes are those of the CARCA paper's Fashion data set. The interactions and embeddings are random.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import BENCHMARK_FLAGS, create_parser, measure_process, run_in_subprocess

lazy from recbole_carca import convert_csv
lazy from recbole_carca.data.vector_file import save_vectors

DEFAULT_SIZES = {"items": 170_000, "embedding_dim": 2_048, "users": 45_000, "interactions": 360_000}
# Only the few hundred longest histories are evaluated. Ranking is batched, so more samples would add no memory.
TRAIN_FLAGS = ["--dataset=wide", "--epochs=1", "--min_history=15", *BENCHMARK_FLAGS]
VARIANTS = {"with embeddings": [], "without": ["--unload_col={item: [image]}"]}


def write_data(data_path: str, sizes: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    columns = {
        "user": rng.integers(sizes.users, size=sizes.interactions),
        "item": rng.permutation(sizes.interactions) % sizes.items,
        "time": rng.integers(1_300_000_000, 1_400_000_000, sizes.interactions),
    }
    convert_csv(pd.DataFrame(columns), "wide", data_path)
    embeddings = rng.random((sizes.items, sizes.embedding_dim), np.float32)
    save_vectors(Path(data_path, "wide", "wide.image.npz"), np.arange(sizes.items), embeddings)


def main() -> None:
    parser = create_parser(__doc__)
    for name, default in DEFAULT_SIZES.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes, extra_flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as data_path:
        run_in_subprocess(write_data, data_path, sizes)  # a child's peak memory starts at this process's
        command = ["-m", "recbole_carca", "train", f"--data_path={data_path}", *TRAIN_FLAGS, *extra_flags]
        for index, (variant, flags) in enumerate(VARIANTS.items()):
            seconds, memory_gb = measure_process(*command, *flags, f"--run_dir={data_path}/run{index}")
            print(f"{variant:15} {seconds:6.0f} s  {memory_gb:5.2f} GB", flush=True)


if __name__ == "__main__":
    main()
