"""Numbers that are written as text: plain, or with decimal commas or thousands separators.

All text here is the result of `text.trimmed`.
"""

from collections.abc import Collection
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns.text import all_match, cast_to_first, get_first_values
from raytune_xgb.errors import Error, listing

NumberNotation = Literal["decimal_point", "decimal_comma"]

_SPACES = r" '\x{a0}\x{202f}\x{2019}"  # these only ever separate thousands
_SIGN = r"[-\x{2212}]?"
_CODE = r"^(-?0[\dxX]|\+\d+$)"  # a leading zero, or a plus before an integer, as in a phone number
_IP_ADDRESS = r"^\d+(\.\d+){3}$"
_NUMBER_SHAPE = r"^[-(\x{2212}]?\p{Nd}[\p{Nd}\p{Zs},.]*[-)]?$"
_UNSUPPORTED_NUMBER = r"^[-\d .]*,\d[\d,.]*$|^\([\d,.]+\)$|^[\d,.]+-$|^\x{2212}|[^\P{Nd}0-9]"


def _create_pattern(mark: str, separator: str) -> str:
    whole = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}((\{separator}\d{{3}})+|([{_SPACES}]\d{{3}})+))"
    fraction = rf"(\+|{_SIGN}){whole}?\{mark}\d+"
    return rf"^(({fraction}|{_SIGN}{whole})([eE][-+]?\d+)?|{_SIGN}(?i:inf|infinity))$"


_PATTERNS: dict[NumberNotation, str] = {
    "decimal_point": _create_pattern(".", ","),
    "decimal_comma": _create_pattern(",", "."),
}


def parse_plain_numbers(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return numbers like `-1.5e3` as int64 or float64, or None if any value is something else."""
    values = cast_to_first(text, pa.int64(), pa.float64())
    return (
        None if values is None or pc.any(pc.match_substring_regex(text, _CODE)).as_py() else values
    )


def fits_decimal_comma(text: pa.ChunkedArray) -> bool:
    return all_match(text, _PATTERNS["decimal_comma"])


def list_number_notations(text: pa.ChunkedArray) -> list[NumberNotation]:
    """Return the notations in which every value is a number: none, one or both."""
    if all_match(text, _IP_ADDRESS):
        return []
    return [notation for notation, pattern in _PATTERNS.items() if all_match(text, pattern)]


def choose_number_notation(
    name: str,
    text: pa.ChunkedArray,
    notations: list[NumberNotation],
    table_notations: Collection[NumberNotation],
) -> NumberNotation:
    """Choose among the `notations` that fit a column.

    `table_notations`, those of the other columns, can show that 1,234 has decimals. They never
    show that it has thousands, since one column is too often written differently from the rest.

    Raises:
        Error: The values remain ambiguous.
    """
    if len(notations) == 1 or not len(
        marked := text.filter(pc.match_substring_regex(text, "[.,]"))
    ):
        return notations[0]
    value = marked[0].as_py()
    mark = "," if "," in value else "."
    notation: NumberNotation = "decimal_comma" if mark == "," else "decimal_point"
    if set(table_notations) != {notation}:
        raise Error(
            f"Column {name!r} holds numbers such as {value!r}, which can be "
            f"{value.replace(mark, '')} or {value.replace(mark, '.').rstrip('0').rstrip('.')}. "
            "Remove the separator if it marks thousands, add a fourth decimal if it does not, or "
            "list the column in `categorical` or `drop`."
        )
    return notation


def parse_number_column(name: str, text: pa.ChunkedArray, notation: str) -> pa.ChunkedArray:
    """Return text as int64 or float64.

    Raises:
        Error: A value is not a number in `notation`.
    """
    is_comma = notation == "decimal_comma"
    pattern = _PATTERNS["decimal_comma" if is_comma else "decimal_point"]
    if not all_match(text, pattern):
        raise _create_error(name, text, pc.match_substring_regex(text, pattern))
    plain = pc.replace_substring_regex(text, f"[{_SPACES}+{'.' if is_comma else ','}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\u2212", "-")
    return cast_to_first(plain, pa.int64(), pa.float64())


def check_not_numbers(name: str, text: pa.ChunkedArray) -> None:
    """Raise an `Error` if a column looks like numbers, though no single notation fits it."""
    is_number_like = pc.match_substring_regex(get_first_values(text), _NUMBER_SHAPE)
    if pc.mean(is_number_like).as_py() > 0.5 and (
        pc.any(pc.match_substring_regex(text, _UNSUPPORTED_NUMBER)).as_py()
    ):
        fits = (pc.match_substring_regex(text, pattern) for pattern in _PATTERNS.values())
        raise _create_error(name, text, max(fits, key=lambda fit: pc.sum(fit).as_py()))


def _create_error(name: str, text: pa.ChunkedArray, is_valid: pa.ChunkedArray) -> Error:
    invalid = listing(text.filter(pc.invert(is_valid))[:3].to_pylist())
    return Error(
        f"Column {name!r} should hold numbers in one notation, but holds {invalid}. Write all of "
        "them like -1234.5 or all like -1234,5, or list the column in `categorical` or `drop`."
    )
