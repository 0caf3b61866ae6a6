"""The runs that an `out` with {version} or {name} in it stands for."""

import re
from collections.abc import Mapping

from raytune_xgb.files import locate
from raytune_xgb.runs.folder import RunFolder

Options = Mapping[str, str] | None


def fillings(out: str, field: str, pattern: str, storage_options: Options) -> list[str]:
    """Return the texts that, in place of `field`, make its part of the path one that exists."""
    before, _, after = out.partition(field)
    parent, _, prefix = before.rpartition("/")
    suffix = after.partition("/")[0]
    whole = re.escape(f"{prefix}{field}{suffix}").replace(re.escape(field), f"({pattern})")
    whole = whole.replace(re.escape("{version}"), r"\d+")
    children = locate(parent or ("/" if "/" in before else "."), storage_options).children()
    found = (re.fullmatch(whole, child.base_name) for child in children if not child.is_file)
    return sorted({match[1] for match in found if match})


def versions(out: str, storage_options: Options, below: float = float("inf")) -> list[RunFolder]:
    """Return the folders of `out` at each version, the latest first."""
    numbers = sorted(map(int, fillings(out, "{version}", r"\d+", storage_options)), reverse=True)
    paths = (out.replace("{version}", str(number)) for number in numbers if number < below)
    return [RunFolder(locate(path, storage_options)) for path in paths]


def latest_finished(
    out: str, storage_options: Options, below: float = float("inf")
) -> RunFolder | None:
    return next((run for run in versions(out, storage_options, below) if run.summary()), None)


def find_run(out: str, storage_options: Options) -> RunFolder:
    """Return the folder `out`, which with {version} in it is the latest finished run's."""
    latest = latest_finished(out, storage_options) if "{version}" in out else None
    return latest or RunFolder(locate(out, storage_options))


def batch_runs(out: str, storage_options: Options) -> dict[str, str]:
    """Return each table's `out`, given a batch's own `out` or its folder."""
    out = out if "{name}" in out else f"{out.rstrip('/')}/{{name}}"
    runs = {}
    for name in fillings(out, "{name}", ".+", storage_options):
        own = out.replace("{name}", name)
        if "{version}" not in own and find_run(own, storage_options).manifest() is None:
            children = locate(own, storage_options).children()
            numbered = (re.fullmatch(r"(\D*)\d+", child.base_name) for child in children)
            if len(prefixes := {match[1] for match in numbered if match}) != 1:
                continue
            own = f"{own}/{prefixes.pop()}{{version}}"
        runs[name] = own
    return runs
