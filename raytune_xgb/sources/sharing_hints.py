"""`where` as Delta Sharing's `jsonPredicateHints`."""

import datetime as dt
import json
from collections.abc import Mapping
from typing import Any

from raytune_xgb.job.filters import Term, Where

_OPERATORS = {
    "=": "equal",
    "==": "equal",
    "in": "equal",
    "<": "lessThan",
    "<=": "lessThanOrEqual",
    ">": "greaterThan",
    ">=": "greaterThanOrEqual",
}
# Delta's types that any server compares as Arrow does: the hint's name for each, and its values.
_TYPES = {
    "string": ("string", (str,)),
    "integer": ("int", (int,)),
    "long": ("long", (int,)),
    "date": ("date", (str, dt.date)),
}


def predicate_hints(where: Where, metadata: Mapping[str, Any]) -> str | None:
    """Return a predicate that keeps at least the partitions that pass `where`, if there is one."""
    fields = json.loads(metadata["schemaString"])["fields"]
    partitions = metadata.get("partitionColumns", ())
    types = {field["name"]: field["type"] for field in fields if field["name"] in partitions}
    groups = [[hint for term in group if (hint := _hint(term, types))] for group in where]
    if not groups or not all(groups):
        return None
    return json.dumps(_joined("or", [_joined("and", group) for group in groups]))


def _hint(term: Term, types: Mapping[str, str]) -> dict[str, Any] | None:
    kind, accepted = _TYPES.get(types.get(term.column, ""), ("", ()))
    values = term.value if term.operator == "in" else [term.value]
    operator = _OPERATORS.get(term.operator)
    if not (operator and values and all(type(value) in accepted for value in values)):
        return None
    column = {"op": "column", "name": term.column, "valueType": kind}
    literals = [{"op": "literal", "value": str(value), "valueType": kind} for value in values]
    return _joined("or", [{"op": operator, "children": [column, one]} for one in literals])


def _joined(operator: str, children: list[dict[str, Any]]) -> dict[str, Any]:
    return children[0] if len(children) == 1 else {"op": operator, "children": children}
