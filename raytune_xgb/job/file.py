"""Settings from a YAML file and from flags."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

import yaml

from raytune_xgb.errors import Error
from raytune_xgb.files import locate

MOST_BYTES = 1_000_000
MOST_VALUES = 100_000

_TAG = "tag:yaml.org,2002:"
# Plain values that are not text. PyYAML's own rules make a number of 007 and 1:30 but not of
# 1e-3, a boolean of a column named no, and an error of the operator =. ruamel.yaml's YAML 1.2
# gets 007 and = wrong too.
_TYPES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"(?i:true|false)",
    "int": r"[-+]?(0|[1-9][\d_]*)",
    "float": r"[-+]?((\d[\d_]*\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+|\.inf)",
    "timestamp": r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d*)?(Z|[-+]\d\d:\d\d)?)?",
    "merge": r"<<",
}
# Under these keys, and as a flag's whole value, yes, no, on and off are booleans too.
_SWITCHES = {"refit", "ensemble", "verbose", "validation", "mlflow", "log", "integer"}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + name, re.compile(f"({pattern})$")) for name, pattern in _TYPES.items()]
    }

    def __init__(self, text: bytes | str) -> None:
        super().__init__(text)
        self._values = 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """Count each alias as all that it stands for, since a few lines can stand for billions."""
        before, mark = self._values, self.peek_event().start_mark
        is_alias = self.check_event(yaml.AliasEvent)
        node: Any = super().compose_node(parent, index)
        # An alias of unknown size is inside what it names, and so has no end.
        self._values += self._sizes.get(node, MOST_VALUES) if is_alias else 1
        self._sizes.setdefault(node, self._values - before)
        if self._values > MOST_VALUES:
            raise _Refusal(f"over {MOST_VALUES:,} values, counting what aliases repeat", mark)
        is_switch = parent is None or (
            isinstance(index, yaml.ScalarNode) and index.value in _SWITCHES
        )
        if (
            is_switch
            and isinstance(node, yaml.ScalarNode)
            and node.value.lower() in self.bool_values
        ):
            return yaml.ScalarNode(_TAG + "bool", node.value)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a repeated key, of which YAML would silently keep the last."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise _Refusal(f"{key.value!r} is given twice", key.start_mark)
            seen.add(key.value)
        return node


class _Refusal(Exception):
    def __init__(self, problem: str, mark: Any) -> None:
        super().__init__(f"line {mark.line + 1}: {problem}")


def read_job_file(path: str) -> dict[str, Any]:
    file = locate(path)
    try:
        info = file.info()
        if not info.is_file:
            raise Error(f"There is no job file at {file}. Check the path.")
        if info.size > MOST_BYTES:
            raise Error(
                f"{path} has {info.size:,} bytes, over a job file's limit of {MOST_BYTES:,}. "
                "For a table, use --data."
            )
        settings = parse_yaml(file.read(), path)
    except OSError as error:
        raise Error(f"Cannot read the job file {file}: {error}") from error
    if not isinstance(settings, dict):
        raise Error(
            f"{path} must hold settings, as lines like `target: demand`. For a table, use --data."
        )
    return {str(name): value for name, value in settings.items()}


def parse_yaml(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except _Refusal as error:
        raise Error(f"{origin}, {error}. Remove what is not needed.") from None
    except yaml.MarkedYAMLError as error:
        raise Error(f"{origin}, {_explain(error)}") from None
    except yaml.reader.ReaderError as error:
        raise Error(
            f"{origin} is not plain UTF-8 text at position {error.position}. Save it as UTF-8."
        ) from None
    except RecursionError:
        raise Error(f"{origin} is nested too deeply to be settings. Check its brackets.") from None
    except (ValueError, LookupError, AttributeError):
        raise Error(
            f"{origin} has a date that does not exist, or a value unlike its !!tag. Correct it."
        ) from None


def _explain(error: yaml.MarkedYAMLError) -> str:
    """PyYAML's own message quotes the line, which may hold a credential."""
    marks = [mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark]
    place = f"line {marks[0]}" if len(set(marks)) == 1 else f"lines {min(marks)} to {max(marks)}"
    problem = ", ".join(filter(None, [error.context, error.problem]))
    if r"'\t'" in problem:
        return f"{place}: YAML allows no tabs. Use spaces."
    problem = re.sub(r" (alias|anchor|tag|handle) ['\"].*", r" \1", problem)
    return (
        f"{place}: not valid YAML ({problem}). Check the indentation and the space after each "
        'colon, and quote values that start with a sign, such as ">=" or "*.csv".'
    )


def merged(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge groups of settings by key. What a key holds, such as a range, is replaced whole."""
    result = dict(settings)
    for name, value in overrides.items():
        below = result.get(name)
        both = isinstance(value, Mapping) and isinstance(below, Mapping)
        result[name] = {**below, **value} if both else value  # type: ignore[dict-item]
    return result
