"""What all operators have in common."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from gdspipe._messages import expand
from gdspipe._pipeline import checks
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.steps import Step


@dataclass(frozen=True)
class Operator:
    """A step of a pipeline as the user describes it. It never changes, and checks its options when it is made."""

    _bare: ClassVar[bool] = False  # A file gives its only option with no name, as in `filter: x > 0`.
    _later: ClassVar[tuple[str, ...]] = ()  # options that the operator did not have from the start

    def _bind(self, builder: Builder) -> None:
        """Check this against the columns so far, and add the steps that do its work."""
        raise NotImplementedError

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        """Its line in `gdspipe plan`, from the columns before it and the steps that it added."""
        return f"giving {', '.join(field.name for field in steps[-1].writes)}"

    def _as_data(self) -> Any:
        """Its options as a file has them. They are hashed too, so the later ones are left out while they are unset."""
        options = dataclasses.asdict(self)
        for option in dataclasses.fields(self):
            if option.name in self._later and options[option.name] == option.default:
                del options[option.name]
        return next(iter(options.values())) if self._bare else options

    def _settle(self, **options: Any) -> None:
        """Keep options in one plain form, so that equal pipelines are stored alike."""
        for name, value in options.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class OnColumns(Operator):
    """An operator whose `columns` are a name, a glob, or a list of them."""

    columns: str | Sequence[str]

    def __post_init__(self) -> None:
        self._settle(columns=checks.names(self.columns, "columns"))

    def _describe(self, columns: list[str], steps: list[Step]) -> str:
        options = [f"{key}={value!r}" for key, value in self._as_data().items() if value is not None][1:]
        return ", ".join(expand(self.columns, columns)) + (f" ({', '.join(options)})" if options else "")
