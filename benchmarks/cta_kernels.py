"""Plot the temporal kernels that a CTA run has learned. It needs the `benchmarks` extra.

python benchmarks/cta_kernels.py RUN_DIR docs/images/cta-kernels.png
"""

import sys

import matplotlib.pyplot as plt
import torch
from saved_runs import load_bundle

TICKS = {"1 s": 1, "1 min": 60, "1 hour": 3600, "1 day": 86_400, "1 month": 2_629_800, "1 year": 31_557_600}


def main(run_directory: str, output_path: str) -> None:
    kernels = load_bundle(run_directory).model.network.kernels
    time_deltas = torch.logspace(0, 7.5, 300, dtype=torch.float64)
    figure, axes = plt.subplots(figsize=(7, 3.4), layout="constrained")
    for index, values in enumerate(kernels(time_deltas).detach().T):
        axes.semilogx(time_deltas, values, label=f"{index + 1}: {kernels.kernel_types[index]}")
    axes.set_xticks(list(TICKS.values()), list(TICKS))
    axes.minorticks_off()
    axes.set(xlabel="Time from the interaction to the request", ylabel="β")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside right center")
    figure.savefig(output_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
