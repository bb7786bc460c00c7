"""What lowbit adds to each library that it works with, once the program imports that library."""

import functools
from typing import Any

from lowbit.models import adapters, experts, parallel
from lowbit.models.checkpoints.saving import teach_saving
from lowbit.models.patches import after_import


@functools.cache  # once, even if lowbit is reloaded
def extend_libraries() -> None:
    after_import(
        {
            "transformers.integrations.moe": _register_experts,
            "transformers.modeling_utils": _teach_checkpoints,
            "peft.tuners.tuners_utils": adapters.teach_tuners,
            "peft.tuners.lora.layer": adapters.teach_lora,
            "peft.utils.other": adapters.teach_copies,
            "torch.distributed.tensor.parallel.style": parallel.teach_tensor_parallelism,
        }
    )


def _register_experts(moe: Any) -> None:
    moe.ALL_EXPERTS_FUNCTIONS.register(experts.IMPLEMENTATION, experts.registered_forward)


def _teach_checkpoints(modeling: Any) -> None:
    from lowbit.models.checkpoints.loading import teach_loading

    teach_loading(modeling)
    teach_saving(modeling)
