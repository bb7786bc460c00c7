"""Every private name of torch's that lowbit depends on."""

import torch


def keep_gpu_busy(cycles: int) -> None:
    torch.cuda._sleep(cycles)
