"""`LowbitConfig`. It has the methods of transformers' own configs, but needs no transformers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from lowbit.common.checks import check_choice
from lowbit.training.api import ALIGNMENTS
from lowbit.training.weights import WEIGHTS


@dataclass
class LowbitConfig:
    """A `quantization_config` that makes `from_pretrained` give a model converted by `recipe`.

    Wide weights are quantised one at a time, as they are read; `filter` is as in `convert`. A
    checkpoint that is already quantised keeps its codes and scales, and needs no `recipe`.
    """

    recipe: str | None = None
    filter: Callable[[str, Any], bool] | None = None
    # What a filter chose, for a training recipe, whose weights do not show it when they are saved.
    layers: list[str] | None = None
    quant_method: ClassVar[str] = "lowbit"

    def __post_init__(self) -> None:
        if self.recipe is not None:
            check_choice("recipe", self.recipe, (*ALIGNMENTS, *WEIGHTS))

    def to_dict(self) -> dict[str, Any]:
        chosen = {} if self.layers is None else {"layers": self.layers}
        return {"quant_method": self.quant_method, "recipe": self.recipe, **chosen}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "LowbitConfig":
        return cls(saved.get("recipe"), layers=saved.get("layers"))
