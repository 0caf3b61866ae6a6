"""Column names and `where` in Spark's terms. Both go in as objects, never as SQL."""

import operator
from functools import reduce
from typing import Any

import pyarrow as pa

from raytune_xgb.job.filters import Term, Where

_COMPARISONS = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# Spark and Arrow compare these alike, which is not so for NaN or for text with a collation.
_ALIKE = {"boolean", "tinyint", "smallint", "int", "bigint", "string", "date", "timestamp"}


def column(name: str) -> Any:
    from pyspark.sql import functions as F

    return F.col(f"`{name.replace('`', '``')}`")


def condition(where: Where, in_spark: Any, in_arrow: pa.Schema) -> Any:
    """Return a filter that keeps at least the rows that pass `where`, which is applied later."""
    from pyspark.sql import functions as F

    kinds = {field.name: field.dataType.simpleString() for field in in_spark}

    def holds(term: Term) -> Any:
        is_set = term.operator.endswith("in")
        if kinds.get(term.column) not in _ALIKE:
            return F.lit(True)
        try:
            given = pa.array(term.value if is_set else [term.value])
            values = given.cast(in_arrow.field(term.column).type)
        except pa.ArrowException:  # such as 2.5 for whole numbers
            return F.lit(True)
        if kinds[term.column] == "timestamp":  # as instants, whatever the session's time zone
            ticks = values.cast(pa.timestamp("us")).cast(pa.int64())
            literals = [F.timestamp_micros(F.lit(tick)) for tick in ticks.to_pylist()]
        else:
            literals = [F.lit(value) for value in values.to_pylist()]
        if not literals or values.null_count:
            return F.lit(True)
        if not is_set:
            return _COMPARISONS[term.operator](column(term.column), literals[0])
        among = column(term.column).isin(literals)
        return ~among if term.operator == "not in" else among

    groups = [reduce(operator.and_, map(holds, group), F.lit(True)) for group in where]
    return reduce(operator.or_, groups) if groups else F.lit(True)
