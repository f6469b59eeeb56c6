"""Profile CARCA's training steps over one epoch, by operator category. Run it on an idle machine.

python benchmarks/step.py --data_path DIR [--dataset amazon-beauty]
"""

import logging
import re
from collections import Counter

from common import create_parser, measure_seconds
from jobs import build_job, run_epoch
from tabulate import tabulate
from torch.profiler import profile

OPERATOR_PATTERNS = {
    "Matrix products": r"aten::(add|badd)?b?mm_?",
    "Element-wise operations and reductions": (
        r"aten::(add|addcmul|sub|mul|div|neg|exp2?|log|sum|amax|where|clamp|frexp)_?"
    ),
    "Indexing and its gradients": r".*(index|gather|scatter|embedding|Bags|sort|unique|take|repeat_interleave).*",
    "Softmax, GELU, normalization and dropout masks": r".*(softmax|gelu|norm|random).*",
    "Copies": r"aten::(copy_|cat|fill_|clone)",
    "Optimizer and weight EMA": r".*(adam|Adam|lerp).*",
}
REMAINDER = "Python, autograd and small operations"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--data_path", default=".")
    parser.add_argument("--dataset", default="amazon-beauty")
    logging.disable(logging.WARNING)
    job = build_job("CARCA", use_gpu=False, **vars(parser.parse_args()))
    run_epoch(job)  # a warm-up
    total_seconds = measure_seconds(run_epoch, job)  # without the profiler's overhead
    with profile() as profiler:
        run_epoch(job)
    seconds = Counter()
    for operator in profiler.key_averages():
        if categories := [name for name, pattern in OPERATOR_PATTERNS.items() if re.fullmatch(pattern, operator.key)]:
            seconds[categories[0]] += operator.self_cpu_time_total / 1e6
    seconds[REMAINDER] = total_seconds - seconds.total()
    rows = [[category, f"{value / total_seconds:.0%}"] for category, value in seconds.most_common()]
    print(tabulate(rows, ["", "Fraction of time"], "github"))


if __name__ == "__main__":
    main()
