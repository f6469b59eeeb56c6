"""The result of a conversion: counts, output columns, dropped rows and notes."""

import shlex
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


@dataclass
class Column:
    """An output column. `coverage` is the fraction of interactions, or of their items, that have a value."""

    name: str
    source: str
    type: str
    coverage: float


@dataclass
class Summary:
    """`print` shows it, and NAME.summary.json stores it.

    Attributes:
        first, last: the earliest and latest timestamp in UTC, or None if the log has only an order.
        repeats: interactions with the user and item of an earlier row.
        tied_times: interactions with the user and timestamp of an earlier row.
        dropped: for `events` and `items`, the row count by reason. NAME.dropped.tsv lists the rows.
        outcome_columns: the item columns that were skipped as computed from the interactions, with the evidence.
    """

    folder: Path
    dataset: str
    events: int = 0
    users: int = 0
    items: int = 0
    first: str | None = None
    last: str | None = None
    repeats: int = 0
    tied_times: int = 0
    event_columns: list[Column] = field(default_factory=list)
    item_columns: list[Column] = field(default_factory=list)
    dropped: dict[str, dict[str, int]] = field(default_factory=dict)
    outcome_columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def count_interactions(self, users: np.ndarray, items: np.ndarray, times: np.ndarray, are_dates: bool) -> None:
        history_lengths = np.bincount(users)
        self.events, self.users = len(users), int(np.count_nonzero(history_lengths))
        self.items = int(np.count_nonzero(np.bincount(items)))
        self.repeats = _count_duplicates(users.astype(np.int64) << 32 | items)
        # One sort of 64-bit hashes is ten times faster than a sort by two keys.
        self.tied_times = _count_duplicates(pd.util.hash_array(pd.util.hash_array(times) + users.astype(np.uint64)))
        if are_dates:
            self.first, self.last = (str(pd.Timestamp(time // 1, unit="s")) for time in (times.min(), times.max()))
        if history_lengths.max() < 4:
            self.notes.append("No user has the 4 interactions that training needs. Check the user column.")

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "folder"}

    def __str__(self) -> str:
        lines = [f"Wrote {self.folder}: {self.events:,} interactions, {self.users:,} users, {self.items:,} items."]
        if self.first:
            lines.append(f"From {self.first} to {self.last} UTC.")
        lines.append(
            f"{self.repeats:,} interactions ({self.repeats / self.events:.1%}) repeat a user-item pair, and "
            f"{self.tied_times:,} ({self.tied_times / self.events:.1%}) a user-timestamp pair."
        )
        for title, columns in (("Interaction column", self.event_columns), ("Item column", self.item_columns)):
            if columns:
                frame = pd.DataFrame(columns).set_axis([title, "Source", "Type", "Coverage"], axis=1)
                lines += ["", frame.to_string(index=False, formatters={"Source": repr, "Coverage": "{:.1%}".format})]
        lines.append("")
        for table, counts in self.dropped.items():
            lines += [f"Dropped {count:,} of the {table}: {reason}." for reason, count in counts.items()]
        lines.append(f"{self.dataset}.dropped.tsv lists these rows." if self.dropped else "No row was dropped.")
        for name, reason in self.outcome_columns.items():
            lines.append(f"Skipped {name}, which leaks held-out interactions ({reason}). --types {name}=TYPE keeps it.")
        lines += [f"Note: {note}" for note in self.notes]
        # The property file has the time unit, which training would otherwise infer again.
        property_file = shlex.quote(str(self.folder / f"{self.dataset}.yaml"))
        return "\n".join([*lines, f"Next: recbole-carca train --config_files={property_file}"])


def _count_duplicates(keys: np.ndarray) -> int:
    keys.sort()
    return int((keys[1:] == keys[:-1]).sum())
