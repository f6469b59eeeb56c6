"""MovieLens releases (GroupLens)."""

import csv
import re
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from recbole_carca.convert.io.files import File
from recbole_carca.convert.pipeline import open_conversion
from recbole_carca.convert.sources.common import convert_metadata, convert_reviews, read_headerless_log
from recbole_carca.convert.summary import Summary
from recbole_carca.errors import InputError

_FIELDS = {"user": "userId", "item": "movieId", "time": "timestamp", "rating": "rating"}
_ML_100K_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror Musical "
    "Mystery Romance Sci-Fi Thriller War Western"
)


def convert_movielens(release: str | Path, name: str, out: str | Path, **options: Any) -> Summary:
    """Convert a release, given as its zip file or its directory."""
    with open_conversion(name, out, options, release) as conversion, ExitStack() as stack:
        files = _list_files(Path(release).expanduser(), stack)
        if "ratings.csv" in files:
            convert_reviews(conversion, files["ratings.csv"], _FIELDS, keep_text=False)
        elif "ratings.dat" in files:  # "::" is read as two delimiters around an empty cell
            table = read_headerless_log(conversion, files["ratings.dat"], [7], "user::movie::rating::time", ":")
            conversion.write_interactions(table, (0, 2, 6), {4: ("rating", "number")}, "s")
        elif "u.data" in files:
            table = read_headerless_log(conversion, files["u.data"], [4], "user, movie, rating and time", "\t")
            conversion.write_interactions(table, (0, 1, 3), {2: ("rating", "number")}, "s")
        else:
            raise InputError(f"{release} has no ratings.csv, ratings.dat or u.data. Name a release's zip or directory.")
        if "movies.csv" in files:
            convert_metadata(conversion, files["movies.csv"], _parse_csv_movie)
        elif "movies.dat" in files:  # Latin-1 in ML-1M, UTF-8 in ML-10M
            convert_metadata(conversion, files["movies.dat"], lambda line: _build_movie(*line.split("::")), "latin-1")
        elif "u.item" in files:
            convert_metadata(conversion, files["u.item"], _parse_ml_100k_movie, "latin-1")
    return conversion.summary


def _list_files(release: Path, stack: ExitStack) -> dict[str, File]:
    if release.is_dir():
        return {path.name: path for path in release.iterdir()}
    if not zipfile.is_zipfile(release):
        raise InputError(f"{release} is neither a zip file nor a directory. Name the whole MovieLens release.")
    archive = stack.enter_context(zipfile.ZipFile(release))
    return {Path(member).name: zipfile.Path(archive, member) for member in archive.namelist()}


def _build_movie(movie_id: str, title: str, genres: str) -> dict[str, Any]:
    match = re.fullmatch(r"(.*?)\s*\((\d{4})[-–\d]*\)", title.strip())
    tags = [genre for genre in genres.split("|") if genre not in ("", "(no genres listed)", "unknown")] or None
    return {"movieId": movie_id, "title": match[1] if match else title, "year": match and match[2], "genres": tags}


def _parse_csv_movie(line: str) -> dict[str, Any] | None:
    cells = next(csv.reader([line]))
    return None if cells[0] == "movieId" else _build_movie(*cells)


def _parse_ml_100k_movie(line: str) -> dict[str, Any]:
    movie_id, title, _, _, _, *flags = line.split("|")
    genres = (genre for genre, flag in zip(_ML_100K_GENRES.split(), flags, strict=True) if flag == "1")
    return _build_movie(movie_id, title, "|".join(genres))
