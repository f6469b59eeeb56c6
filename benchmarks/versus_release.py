"""Compare this checkout with another installed release, through the command line only. Run it on an idle machine.

    python benchmarks/versus_release.py PYTHON --data_path DIR [--datasets NAME ...] [--KEY=VALUE ...]

PYTHON is the executable of the other release's environment. Any --KEY=VALUE goes to both `train` commands.
The releases alternate, with the same seed. Each figure is a median over the repeats, and the ratio is this checkout's
figure divided by the other release's.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from common import BENCHMARK_FLAGS, create_parser, measure_seconds
from tabulate import tabulate

REPOSITORY = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Release:
    python: str
    bytecode_directory: str
    python_path: str = ""

    def run_python(self, *arguments: object) -> str:
        """Return stdout. Neither the working directory (-P) nor the caller's PYTHONPATH can shadow the release."""
        command = [self.python, "-P", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": self.python_path}
        # An install without cached bytecode would recompile its imports in every process, and distort the ratios.
        environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": self.bytecode_directory}
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        if process.returncode:
            sys.exit(f"{' '.join(command)} exited with status {process.returncode}:\n{process.stderr}")
        return process.stdout

    def run_command(self, *arguments: object) -> str:
        return self.run_python("-m", "recbole_carca", *arguments)

    def get_package_directory(self) -> Path:
        return Path(self.run_python("-c", "import recbole_carca; print(recbole_carca.__path__[0])").strip()).resolve()


def measure_run(release: Release, train_flags: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        run_directory = Path(directory, "run")
        release.run_command("train", *train_flags, "--run_dir", run_directory)
        result = json.loads((run_directory / "result.json").read_bytes())
        user = (run_directory / "ranks.tsv").read_text("utf-8").splitlines()[1].split("\t")[0]
        recommend_seconds = measure_seconds(release.run_command, "recommend", run_directory, f"--user={user}")
    epochs, seconds = result["epochs"], result["seconds"]
    return {
        "Test HR@10": result["test_result"]["hit@10"],
        "Test NDCG@10": result["test_result"]["ndcg@10"],
        "Median epoch (s)": median(epoch["train_seconds"] for epoch in epochs),
        "One validation (s)": seconds["valid"] / sum(epoch["valid"] is not None for epoch in epochs),
        "Test (s)": seconds["test"],
        "Prepare (s)": seconds["prepare"],
        "Peak memory (GB)": result["peak_memory_mb"] / 1024,
        "`--help` (s)": measure_seconds(release.run_command, "--help"),
        "`recommend`, one user (s)": recommend_seconds,
    }


def compare_releases(other: Release, current: Release, train_flags: list[str], repeat_count: int) -> list[list]:
    """Return a row for each metric: its name, both medians and their ratio."""
    runs = {other: [], current: []}
    for repeat in range(repeat_count):
        for release in (current, other) if repeat % 2 else (other, current):
            runs[release].append(measure_run(release, train_flags))
    rows = []
    for metric in runs[other][0]:
        baseline, value = (median(run[metric] for run in runs[release]) for release in (other, current))
        rows.append([metric, baseline, value, value / baseline if baseline else None])
    return rows


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("python", metavar="PYTHON")
    parser.add_argument("--data_path", default=".")
    parser.add_argument("--datasets", nargs="+", default=["amazon-beauty", "deskdrop", "ml-latest-small"])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=2020)
    options, extra_flags = parser.parse_known_args()
    if not shutil.which(options.python):
        parser.error(f"PYTHON={options.python} is not an executable")
    if options.repeats < 1:
        parser.error(f"--repeats={options.repeats} must be at least 1")
    bytecode_cache = tempfile.TemporaryDirectory()  # removed at exit
    other = Release(options.python, bytecode_cache.name)
    current = Release(sys.executable, bytecode_cache.name, str(REPOSITORY))
    other_directory, current_directory = other.get_package_directory(), current.get_package_directory()
    if other_directory == current_directory:
        parser.error(f"PYTHON={options.python} imports this checkout, {current_directory}")
    print(f"Other release: {other_directory}\nThis checkout: {current_directory}", flush=True)
    for release in (other, current):  # a warm-up, which fills the bytecode and page caches
        measure_run(release, ["--dataset=synthetic", "--epochs=1"])
    flags = [f"--{key}={getattr(options, key)}" for key in ("data_path", "epochs", "seed")] + BENCHMARK_FLAGS
    for dataset in options.datasets:
        rows = compare_releases(other, current, [f"--dataset={dataset}", *flags, *extra_flags], options.repeats)
        headers = [dataset, "Other release", "This checkout", "Ratio"]
        print(f"\n{tabulate(rows, headers, 'github', floatfmt=('', '.4f', '.4f', '.2f'))}", flush=True)


if __name__ == "__main__":
    main()
