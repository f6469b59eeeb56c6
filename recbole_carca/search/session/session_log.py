"""A session's append-only JSON Lines file. A crash cannot corrupt an earlier entry."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from recbole_carca.config.schema import StrictConfig
from recbole_carca.errors import InputError

FILE_NAME = "session.jsonl"
SESSION_FORMAT = 1
MAX_BYTES = 64 * 2**20


class StartEntry(StrictConfig):
    entry: Literal["start"] = "start"
    format: int = SESSION_FORMAT
    user_id: str | None
    settings: dict[str, Any]


class QueryEntry(StrictConfig):
    entry: Literal["query"] = "query"
    text: str


class RoundEntry(StrictConfig):
    entry: Literal["round"] = "round"
    shown: dict[str, float | None]  # item id to predicted rating, best first


class RatingEntry(StrictConfig):
    entry: Literal["rating"] = "rating"
    item_id: str
    rating: float
    review: str


Entry = StartEntry | QueryEntry | RoundEntry | RatingEntry
_ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="entry")])


class SessionLog:
    def __init__(self, directory: str | Path) -> None:
        self.path = Path(directory).expanduser().absolute() / FILE_NAME  # the working directory may change

    def append_entry(self, entry: Entry) -> None:
        """Write `entry` and fsync it."""
        with self.path.open("ab+") as stream:
            stream.seek(max(stream.tell() - 1, 0))
            if stream.read() not in (b"", b"\n"):
                stream.seek(0)
                content = stream.read()
                complete_lines = _drop_truncated_line(content)
                stream.truncate(len(complete_lines))
                if complete_lines == content:  # an editor dropped the last line break
                    stream.write(b"\n")
            stream.write(json.dumps(entry.model_dump()).encode() + b"\n")
            stream.flush()
            os.fsync(stream.fileno())

    def read_entries(self) -> tuple[StartEntry, dict[int, Entry]]:
        """Return the first entry, and the others by line number."""
        if not self.path.is_file():
            raise InputError(f"There is no {self.path}. Give --resume the directory that an earlier search printed.")
        if self.path.stat().st_size > MAX_BYTES:
            raise InputError(f"{self.path} is larger than the limit of {MAX_BYTES // 2**20} MiB. Start a new search.")
        lines = enumerate(_drop_truncated_line(self.path.read_bytes()).splitlines(), start=1)
        entries = {line_number: self._parse_entry(line_number, line) for line_number, line in lines if line.strip()}
        start = entries.pop(min(entries), None) if entries else None
        if not isinstance(start, StartEntry):
            raise self.make_error(1, "the start entry is missing. Start a new search.")
        return start, entries

    def make_error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")

    def _parse_entry(self, line_number: int, line: bytes) -> Entry:
        try:
            content = json.loads(line)
            version = content.get("format", SESSION_FORMAT) if isinstance(content, dict) else SESSION_FORMAT
            if version == SESSION_FORMAT:
                return _ENTRY.validate_python(content)
        except ValueError, RecursionError:
            raise self.make_error(line_number, "the entry is invalid. Correct or remove the line.") from None
        problem = f"the format is {version!r}, and this version reads {SESSION_FORMAT}. Upgrade recbole-carca."
        raise self.make_error(line_number, problem)


def _drop_truncated_line(content: bytes) -> bytes:
    """Drop a last line that a power loss or a full disk truncated. That entry was never confirmed."""
    start = content.rfind(b"\n") + 1
    try:
        json.loads(content[start:])
    except ValueError, RecursionError:
        return content[:start]
    return content
