import pytest

from lowbit.common import replay


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("native", marks=pytest.mark.gpu),
        pytest.param("portable", marks=pytest.mark.gpu),
    ]
)
def device(request, monkeypatch):
    """The reference, the GPU's own kernel, and the kernel that GPUs other than Hopper run.

    On the GPU every output starts as garbage, so that an element left unwritten shows.
    """
    if request.param == "cpu":
        yield "cpu"
        return
    from lowbit.gemm import launch
    from lowbit.gemm.problem import Operands

    new_output, gpu_of = Operands.new_output, launch.gpu_of
    monkeypatch.setattr(Operands, "new_output", lambda self: new_output(self).fill_(3e38))
    if request.param == "portable":
        monkeypatch.setattr(
            launch, "gpu_of", lambda device: gpu_of(device)._replace(name="other", hopper=False)
        )
    # A replay would go round both patches.
    replay.forget()
    yield "cuda"
    replay.forget()
