"""Errors whose messages are meant for users."""

from collections.abc import Iterable
lazy from difflib import get_close_matches


class InputError(ValueError):
    """An input file or a config value is invalid. The message names it and says how to fix it."""


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str], location: str = "") -> InputError:
    """Build the error for a name that does not exist, suggesting the nearest of `valid_names`."""
    by_folded_name = {option.casefold(): option for option in sorted(valid_names)}
    matches = get_close_matches(name.casefold(), by_folded_name, n=1, cutoff=0.0)
    message = f"Unknown {kind} {name!r}{location and ' ' + location}."
    if matches:
        message += f" The nearest is {by_folded_name[matches[0]]!r}."
    if 1 < len(by_folded_name) <= 12:
        message += f" There are: {', '.join(by_folded_name.values())}."
    return InputError(message)
