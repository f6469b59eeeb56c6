"""The steps that all converters share: validate and filter the tables, and write the dataset."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from logging import getLogger
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from recbole_carca.convert.io.database import Table, open_database, quote_sql
from recbole_carca.convert.io.output_directory import stage_output
from recbole_carca.convert.io.reader import Reader, Source
from recbole_carca.convert.options import ATOMIC_TYPES, Options
from recbole_carca.convert.schema_inference import outcome_columns
from recbole_carca.convert.schema_inference.attributes import Attribute, build_attribute
from recbole_carca.convert.schema_inference.column_names import ColumnSpecs, convert_to_snake_case, match_column_name
from recbole_carca.convert.schema_inference.timestamps import DATE_ORDERS, Timestamps, parse_timestamps
from recbole_carca.convert.summary import Column, Summary
from recbole_carca.convert.validation import IdColumn, RowStatus, filter_by_count, validate_timestamps
from recbole_carca.data.atomic_file import MAX_FILE_BYTES
from recbole_carca.errors import InputError, make_unknown_name_error

_REQUIRED_COLUMNS = ("user_id", "item_id", "timestamp")
_TSV_OPTIONS = "FORMAT csv, DELIMITER '\t', QUOTE '', ESCAPE '', HEADER"

logger = getLogger(__name__)


@contextmanager
def open_conversion(name: str, out: str | Path, keywords: dict, *inputs: Source | None) -> Iterator[Conversion]:
    """Yield a conversion, whose files appear in out/NAME if the block succeeds. `keywords` are `Options`."""
    options, output_directory = Options(**keywords), Path(out).expanduser() / name
    input_paths = [Path(source).expanduser() for source in inputs if isinstance(source, str | Path)]
    with (
        stage_output(output_directory, name, options.overwrite, input_paths) as directory,
        open_database(directory) as database,
    ):
        conversion = Conversion(database, directory, Summary(output_directory, name), options)
        yield conversion
        conversion.write_metadata()


class Conversion:
    """Call `write_interactions`, then `write_items` if there is an item table."""

    def __init__(self, database: DuckDBPyConnection, directory: Path, summary: Summary, options: Options) -> None:
        self.reader = Reader(database, directory, options)
        self.summary, self.options, self._directory = summary, options, directory
        self._statuses: dict[str, RowStatus] = {}
        self._output_names = set(_REQUIRED_COLUMNS)
        self._attribute_names: list[str] = []  # valid keys of --types

    def get_path(self, suffix: str) -> Path:
        return self._directory / f"{self.summary.dataset}.{suffix}"

    def write_interactions(
        self, table: Table, roles: tuple[int, int, int | None], columns: ColumnSpecs, time_format: str | None = None
    ) -> None:
        """Write the .inter file. `roles` indexes the user, item and time columns; a time of None means row order."""
        options, summary, (user, item, time) = self.options, self.summary, roles
        logger.info("Validating %s rows", f"{table.row_count:,}")
        status = self._statuses["events"] = RowStatus(table, options.skip_bad_rows)
        users, items = IdColumn(table, user, "user"), IdColumn(table, item, "item")
        status.drop_rows(users.find_repeated_headers() & items.find_repeated_headers(), "repeats the header")
        for ids in (users, items):
            ids.validate_ids(status)
            summary.notes += ids.list_warnings()
        status.validate_not_empty()
        if time is None:
            times = Timestamps(np.arange(1.0, table.row_count + 1), "the order of the rows", are_dates=False)
        else:
            times = parse_timestamps(table, time, status.is_kept, options.time_format or time_format)
            validate_timestamps(status, time, times)
        date_order = DATE_ORDERS.get(options.time_format or "", "")  # it is in the description if a date needed it
        if options.time_format == "order" or (time is not None and date_order in times.description):
            options.applied.add("time_format")
        attributes = self._build_attributes(status, columns, "event")
        self._items, self._times, self._is_valid = items, times, status.is_kept
        self._rating_sql = next((column.sql for column in attributes if column.name == "rating"), "NULL")
        if min_count := options.k_core or options.single_pass:
            logger.info("Filtering")
            filter_by_count(status, users.codes, items.codes, min_count, is_k_core=bool(options.k_core))
        status.validate_not_empty()

        is_kept = status.is_kept
        summary.count_interactions(users.codes[is_kept], items.codes[is_kept], times.values[is_kept], times.are_dates)
        sources = ["" if column is None else table.column_names[column] for column in roles]
        summary.event_columns = [
            *map(Column, _REQUIRED_COLUMNS, sources, ["id", "id", times.description], [1.0] * 3, strict=True),
            *self._describe_columns(table, attributes, is_kept, summary.events),
        ]
        seconds = "CASE WHEN seconds = trunc(seconds) THEN seconds::BIGINT::VARCHAR ELSE seconds::VARCHAR END"
        cells = {"user_id:token": f"c{user}", "item_id:token": f"c{item}", "timestamp:float": seconds}
        self._write_atomic_file("inter", table, cells, attributes, is_kept=is_kept, seconds=times.values)

    def write_items(self, table: Table, item: int, columns: ColumnSpecs, keep_first_duplicate: bool = False) -> None:
        """Write the .item file. Conflicting rows of one item are an error, unless `keep_first_duplicate`."""
        options, summary, interactions = self.options, self.summary, self._statuses["events"]
        status = self._statuses["items"] = RowStatus(table, options.skip_bad_rows)
        ids = IdColumn(table, item, "item")
        status.drop_rows(ids.find_repeated_headers(), "repeats the header")
        ids.validate_ids(status)
        query = f"SELECT t.rowid, d.rowid FROM {table.name} t JOIN {self._items.distinct_ids.name} d ON c{item} = id"
        codes = table.scatter_values(query, np.full(table.row_count, -1))
        is_in_log = np.isin(codes, self._items.codes[interactions.is_kept], kind="table")
        status.drop_rows(ids.match_rows("regexp_full_match(id, '(?i)(grand )?(totals?|sum):?')") & ~is_in_log, "totals")
        status.validate_not_empty()
        attributes = self._skip_outcome_columns(table, self._build_attributes(status, columns, "item"), codes)
        hashes = table.fetch_array(f"hash({', '.join([f'c{item}', *(column.sql for column in attributes)])})", 0)
        keys = pd.DataFrame({"id": np.where(status.is_kept, ids.codes, -1), "hash": hashes})
        status.drop_rows(keys.duplicated().to_numpy(), "repeats an earlier row")
        is_conflict, reason = keys["id"].duplicated().to_numpy(), "an item listed again with other values"
        if keep_first_duplicate:
            status.drop_rows(is_conflict, reason)
        status.reject_rows(is_conflict, item, reason, "Keep one row for each item, or name another id with --items_id")

        is_in_log &= status.is_kept
        if not is_in_log.any():
            table_id = table.fetch_cell(status.is_kept.argmax(), item)
            log_id = interactions.table.fetch_cell(interactions.is_kept.argmax(), self._items.column)
            raise InputError(
                f"{table.label} describes no item of the log ({table_id!r} in its column {table.column_names[item]!r}, "
                f"{log_id!r} in the log). Check that both files use the same item ids."
            )
        if options.k_core or options.single_pass:
            status.drop_rows(~is_in_log, "no event after filtering")
        if unlisted_count := summary.items - int(is_in_log.sum()):
            summary.notes.append(f"{unlisted_count:,} items of the log are not in {table.label}.")
        summary.item_columns = [
            Column("item_id", table.column_names[item], "id", 1 - unlisted_count / summary.items),
            *self._describe_columns(table, attributes, is_in_log, summary.items),
        ]
        self._write_atomic_file("item", table, {"item_id:token": f"c{item}"}, attributes, is_kept=status.is_kept)

    def write_metadata(self) -> None:
        """Write the dropped rows, the summary and the property file."""
        summary, database, statuses = self.summary, self.reader.database, self._statuses.items()
        for key in self.options.types:
            if not match_column_name(self._attribute_names, key):
                valid_names = map(convert_to_snake_case, self._attribute_names)
                raise make_unknown_name_error("column", key, valid_names, "in --types")
        summary.notes += [f"--{key} had no effect: no input needs it." for key in self.options.list_unapplied()]
        summary.dropped = {name: counts for name, status in statuses if (counts := status.count_dropped_rows())}
        for name, status in statuses:
            database.register(f"dropped_{name}", status.list_dropped_rows())
        parts = (f"SELECT '{name}' AS input, line, reason::TEXT AS reason FROM dropped_{name}" for name, _ in statuses)
        self._write_tsv("dropped.tsv", " UNION ALL ".join(parts))
        self.get_path("summary.json").write_text(json.dumps(summary.as_dict(), indent=2) + "\n")
        config = {
            "dataset": summary.dataset,
            "data_path": str(summary.folder.parent.resolve()),
            **dict(zip(("USER_ID_FIELD", "ITEM_ID_FIELD", "TIME_FIELD"), _REQUIRED_COLUMNS, strict=True)),
            "time_unit": "s" if self._times.are_dates else "order",
        }
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        if names := ", ".join(column.name for column in summary.event_columns[3:] if column.type != "text"):
            text += f"# Interaction columns are used only when named. Choose among:\n# context_fields: [{names}]\n"
        self.get_path("yaml").write_text(text)

    def _build_attributes(self, status: RowStatus, columns: ColumnSpecs, prefix: str) -> list[Attribute]:
        attributes, table = [], status.table
        for column, (name, column_type) in columns.items():
            # Training needs distinct column names across the two files.
            name = f"{prefix}_{name}" if name in self._output_names else name
            while name in self._output_names:
                name += "_2"
            for key, override in self.options.types.items():
                column_type = override if match_column_name([table.column_names[column], name], key) else column_type
            self._attribute_names += [table.column_names[column], name]
            attribute = build_attribute(table, column, name, column_type, self.options)
            if attribute.note:
                self.summary.notes.append(attribute.note)
            if attribute.type == "vector":
                hint = "Give every row the same count of finite numbers"
                status.reject_rows(attribute.find_invalid_cells(table), column, "an unreadable vector", hint)
            if attribute.type != "skip":
                attributes.append(attribute)
                self._output_names.add(name)
        return attributes

    def _skip_outcome_columns(self, table: Table, attributes: list[Attribute], codes: NDArray) -> list[Attribute]:
        """`codes` has each row's item code in the log. A column whose type was given is always kept."""
        reasons, statistics = self.summary.outcome_columns, None
        for attribute in (attribute for attribute in attributes if attribute.is_inferred):
            name, column_type = attribute.name, attribute.type
            if outcome_columns.is_outcome_name(name, column_type, table.sample_cells(attribute.column)):
                reasons[name] = "by its name"
            elif column_type in ("number", "date"):
                statistics = self._compute_item_statistics().reindex(codes) if statistics is None else statistics
                values = table.fetch_array(f"try_cast({attribute.sql} AS DOUBLE)", np.nan)
                if statistic := outcome_columns.find_matching_statistic(name, column_type, values, statistics):
                    reasons[name] = f"it agrees with the item's {statistic}"
        return [attribute for attribute in attributes if attribute.name not in reasons]

    def _compute_item_statistics(self) -> pd.DataFrame:
        ratings = self._statuses["events"].table.fetch_array(f"try_cast({self._rating_sql} AS FLOAT)", np.nan)
        columns = {"item": self._items.codes, "time": self._times.values, "rating": ratings}
        return outcome_columns.compute_item_statistics(pd.DataFrame(columns, copy=False)[self._is_valid])

    def _describe_columns(self, table: Table, attributes: list[Attribute], mask: NDArray, total: int) -> list[Column]:
        columns = []
        for attribute in attributes:
            index, name, column_type = attribute.column, attribute.name, attribute.type
            sql = f"c{index}" if column_type in ("category", "text") else attribute.sql  # these two always parse
            has_value = table.fetch_array(f"({sql}) IS NOT NULL", False)[mask]
            columns.append(Column(name, table.column_names[index], column_type, int(has_value.sum()) / total))
            has_nulls = column_type in ("number", "date") and not has_value.all()
            if has_nulls and len(rows := np.flatnonzero(attribute.find_invalid_cells(table) & mask)):
                self.summary.notes.append(
                    f"{len(rows):,} cells of {name} are not a {column_type}, and are written as missing. "
                    f"The first is {table.fetch_cell(rows[0], index)!r} ({table.format_location(rows[0])})."
                )
        return columns

    def _write_atomic_file(
        self, suffix: str, table: Table, cells: dict[str, str], attributes: list[Attribute], **arrays: NDArray
    ) -> None:
        """`cells` maps headers to SQL over `table` and `arrays`, which must include `is_kept`."""
        path = self.get_path(suffix)
        logger.info("Writing %s", path.name)
        cells |= {f"{attribute.name}:{ATOMIC_TYPES[attribute.type]}": attribute.sql for attribute in attributes}
        table.database.register("arrays", pd.DataFrame(arrays, copy=False))
        columns = ", ".join(f'{sql} AS "{header}"' for header, sql in cells.items())
        self._write_tsv(suffix, f"SELECT {columns} FROM {table.name} POSITIONAL JOIN arrays WHERE is_kept")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path.name} would exceed the {MAX_FILE_BYTES // 2**30} GiB that training reads. "
                "Filter with --k_core, or skip columns with --types COLUMN=skip."
            )

    def _write_tsv(self, suffix: str, query: str) -> None:
        self.reader.database.execute(f"COPY ({query}) TO {quote_sql(self.get_path(suffix))} ({_TSV_OPTIONS})")
