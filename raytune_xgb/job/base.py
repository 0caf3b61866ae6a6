"""What every group of settings shares: no unknown names, and errors in the user's terms."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from raytune_xgb.errors import Error, unknown

Table = Annotated[Any, AfterValidator(lambda data: str(data) if isinstance(data, Path) else data)]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    prefix: ClassVar[str] = ""  # how the user reaches this group, for messages

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise Error(_explain(self.prefix, error.errors()[0])) from None

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, settings: Any) -> Any:
        if isinstance(settings, Mapping):
            for name in settings.keys() - cls.model_fields.keys():
                raise unknown("setting", str(name), cls.model_fields)
        return settings


def _explain(group: str, problem: Mapping[str, Any]) -> str:
    name = group + ".".join(str(part) for part in problem["loc"][:2] if "[" not in str(part))
    if problem["type"] == "missing":
        return f"The setting `{name}` is required."
    shown = "" if name.startswith("storage_options") else f" cannot be {problem['input']!r:.80}"
    return f"`{name}`{shown}: {problem['msg'].removeprefix('Value error, ')}."
