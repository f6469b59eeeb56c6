"""Plot a comparison's validation scores against training time. It needs the `benchmarks` extra.

python benchmarks/learning_curves.py COMPARISON_DIR docs/images/learning-curves.png MODEL...
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np


def main(comparison_directory: str, output_path: str, *labels: str) -> None:
    results = json.loads(Path(comparison_directory, "results.json").read_bytes())
    figure, axes = plt.subplots(figsize=(7, 3), layout="constrained")
    for label in labels:
        seconds, scores = np.array(results["models"][label]["curve"]).T
        median_interval = np.median(np.diff(seconds, prepend=0))  # robust to background load
        axes.semilogx(median_interval * np.arange(1, len(scores) + 1), scores, marker=".", label=label)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Training seconds", ylabel=f"Validation {results['valid_metric'].upper()}", ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside right center")
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
