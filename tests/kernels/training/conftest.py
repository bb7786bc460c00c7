import pytest
import torch


@pytest.fixture
def poisoned_outputs(monkeypatch):
    """Fresh tensors hold 0xFF, a NaN in every format, so that an unwritten element shows."""
    new_empty = torch.Tensor.new_empty

    def poisoned(*args, **kwargs):
        tensor = new_empty(*args, **kwargs)
        if tensor.numel():
            tensor.view(-1).view(torch.uint8).fill_(0xFF)
        return tensor

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


@pytest.fixture(autouse=True)
def one_thread():
    """On small tensors, threads that wait for a busy core cost far more than they save."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
