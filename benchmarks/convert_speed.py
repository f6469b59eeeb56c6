"""Time and peak memory of `convert csv`, beside a plain pandas script that does far fewer checks.

python benchmarks/convert_speed.py [--rows 1000 1000000 10000000] [--times iso|seconds|spelled]
"""

import tempfile
from pathlib import Path

import duckdb
from common import create_parser, measure_process

TIME_FORMATS = {"iso": "%Y-%m-%dT%H:%M:%S+02:00", "spelled": "%m/%d/%Y %I:%M:%S %p", "seconds": None}
PANDAS_SCRIPT = """
import sys, pandas as pd
log = pd.read_csv(sys.argv[1], dtype={"Customer ID": str, "SKU": str}, keep_default_na=False)
if not pd.api.types.is_numeric_dtype(log["Order Date"]):
    pattern = "ISO8601" if "T" in log["Order Date"][0] else "%m/%d/%Y %I:%M:%S %p"
    log["Order Date"] = pd.to_datetime(log["Order Date"], utc=True, format=pattern).dt.as_unit("s").astype("int64")
log.to_csv(sys.argv[2], sep="\\t", index=False)
"""
FUNCTION_SCRIPT = "import sys; from recbole_carca import convert_csv; convert_csv(sys.argv[1], 'f', sys.argv[2])"


def write_interactions(path: Path, row_count: int, times: str) -> None:
    """A user for every 10 rows and an item for every 50, in no order, over three years."""
    seconds = "1600000000 + (hash(range, 3) % 94608000)::BIGINT"
    timestamp = (
        f"strftime(make_timestamp(({seconds}) * 1000000), '{TIME_FORMATS[times]}')" if TIME_FORMATS[times] else seconds
    )
    duckdb.execute(f"""COPY (SELECT 'C' || hash(range, 1) % {row_count // 10 + 1} AS "Customer ID",
        'SKU-' || hash(range, 2) % {row_count // 50 + 1} AS SKU, {timestamp} AS "Order Date",
        ['view', 'cart', 'buy'][1 + (hash(range, 4) % 3)::INT] AS Action, 1 + hash(range, 5) % 5 AS Rating
        FROM range({row_count})) TO '{path}'""")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 1_000_000, 10_000_000])
    parser.add_argument("--times", choices=TIME_FORMATS, default="iso")
    parser.add_argument("--methods", nargs="+", default=["command", "function", "pandas"])
    options = parser.parse_args()
    for row_count in options.rows:
        with tempfile.TemporaryDirectory() as directory:
            csv_path = Path(directory) / "log.csv"
            write_interactions(csv_path, row_count, options.times)
            methods = {
                "command": ["-m", "recbole_carca", "convert", "csv", csv_path, "--name", "c", "--out", directory],
                "function": ["-c", FUNCTION_SCRIPT, csv_path, directory],
                "pandas": ["-c", PANDAS_SCRIPT, csv_path, Path(directory) / "pandas.inter"],
            }
            results = {method: measure_process(*methods[method]) for method in options.methods}
        for method, (seconds, memory) in results.items():
            ratio = f"  {seconds / results['pandas'][0]:.2f} of pandas' time" if "pandas" in results else ""
            print(f"{row_count:>11,} rows  {method:8} {seconds:6.1f} s  {memory:5.2f} GB{ratio}", flush=True)


if __name__ == "__main__":
    main()
