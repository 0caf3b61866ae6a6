"""Whether a column's name says that its numbers are a date or a time."""

import re

_TIME_NOUN = re.compile(
    r"(?!candi|vali|man|up|liqui|consoli)\w*(date|datum|timestamp)|(year|yyyy)(month|week|mm|mmdd|ww)"
    r"|day|week|month|quarter|period|hour|time|datetime|epoch|unix|unixtime|created|updated|modified"
    r"|ts|dt|ds|at|on|ym|ymd|wk|kw|qtr|tag|monat|mes"
)
_LEADING_NOUNS = ("date", "dt", "fecha", "timestamp")
_QUALIFIERS = {
    "id",
    "key",
    "sk",
    "num",
    "int",
    "utc",
    "local",
    "start",
    "end",
    "s",
    "ms",
    "us",
    "ns",
}
_RATE_WORDS = ("to", "per", "by", "last")  # as in `sales_to_date`, which is an amount


def split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def has_time_name(name: str) -> bool:
    """Return whether the head noun of `name` is a time: `order_date`, but not `daily_sales`."""
    words = [word for word in split_words(name) if word not in _QUALIFIERS]
    if not words or (len(words) > 2 and words[-2] in _RATE_WORDS):
        return False
    return bool(_TIME_NOUN.fullmatch(words[-1])) or words[0] in _LEADING_NOUNS
