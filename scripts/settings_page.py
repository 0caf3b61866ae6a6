"""Print `docs/settings.md` from the fields of `Job`."""

from raytune_xgb.job import Cluster, Job
from raytune_xgb.job.tracking import Tracking
from raytune_xgb.job.validation import Validation
from raytune_xgb.search.space import CATEGORY_SPACE, DEFAULT_SPACE

INTRO = """\
# Settings

<!-- Generated: python scripts/settings_page.py > docs/settings.md -->

A setting has the same name as a keyword, a YAML key and a flag (`--max-categories`). Only `data`
and `target` are required. Flags override the job file, groups merge by key, and a flag's value
is YAML where it is not plain text: `--validation '{time: day}' --drop id,note`.
"""
PARAMS = """\
## `params`

| Value | Meaning |
| --- | --- |
| `6` | Fixed |
| `{low: 3, high: 9}` | Searched, both ends included. Add `log: true` or a `step` |
| `{choices: [4, 8]}` | Searched |
| A `ray.tune` domain | Searched, as Ray would |

`max_bin` is 255 unless given. If `params` has no range or choice, this space is searched, less any
constants. The penalties' ranges follow the [scale](validation.md#scale) of the target and weights.
With `max_leaves`, depth has no limit unless you give one, and `grow_policy: lossguide` searches
`max_leaves` from 4 to 512. `max_cat_threshold` is searched only where there are categories.
On under 2,048 rows, `max_depth` ends at the base-2 logarithm of half the rows, but not below 6.
In any space, and with `trials: 0`, `max_cat_to_onehot` is 4 unless given, so that
categories are split in groups.

| Parameter | Range |
| --- | --- |"""


def table(model):
    yield "| Setting | Meaning | Default |\n| --- | --- | --- |"
    for name, field in model.model_fields.items():
        shown = isinstance(field.default, int | str)
        meaning = " ".join(field.description.split())
        yield f"| `{name}` | {meaning} | {f'`{field.default}`' if shown else ''} |"


def page():
    lines = [INTRO, *table(Job)]
    for name, group in {"validation": Validation, "cluster": Cluster, "mlflow": Tracking}.items():
        lines += [f"\n## `{name}`\n", *table(group)]
    ranges = DEFAULT_SPACE | CATEGORY_SPACE
    return "\n".join([*lines, "", PARAMS, *(f"| `{name}` | {r} |" for name, r in ranges.items())])


if __name__ == "__main__":
    print(page())
