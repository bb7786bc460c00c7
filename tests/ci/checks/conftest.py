import pytest
import torch


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The checks watch one kind of memory: the GPU's if there is one."""
    if request.param == "cpu" and torch.cuda.is_available():
        pytest.skip("the GPU takes the CPU's place")
    return request.param
