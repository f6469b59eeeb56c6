"""Route the package's log to the terminal and to a file that may be named later."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class LogFileHandler(logging.Handler):
    """Buffers records until `path` is set. A failed write raises OSError, where `FileHandler` prints a traceback."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self.path: Path | None = None
        self._buffer = ""

    def emit(self, record: logging.LogRecord) -> None:
        self._buffer += self.format(record) + "\n"
        self.flush()

    def flush(self) -> None:
        if self.path and self._buffer:
            text, self._buffer = self._buffer, ""
            try:
                with self.path.open("a", encoding="utf-8", errors="backslashreplace") as stream:
                    stream.write(text)
            except OSError as error:
                raise OSError(f"Cannot write {self.path}: {error}") from error


@contextmanager
def capture_log(file_handler: LogFileHandler, level: str) -> Iterator[None]:
    """Send records to `file_handler`, and to the terminal unless the application has its own handlers."""
    logger, terminal = logging.getLogger("recbole_carca"), logging.StreamHandler()
    terminal.setLevel(level)
    handlers = [file_handler] if logger.hasHandlers() else [file_handler, terminal]
    previous_level = logger.level
    if not previous_level:  # otherwise the application, or an enclosing comparison, has set it
        logger.setLevel(min(logging.INFO, terminal.level) if terminal in handlers else level)
    for handler in handlers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
        for handler in handlers:
            logger.removeHandler(handler)
    file_handler.flush()  # not after an exception, which a failed write would hide
