import pytest

from lowbit.training import dense


@pytest.fixture(autouse=True)
def small_layers_are_rounded(request, monkeypatch):
    """A GPU leaves layers as small as these tests' in bf16, and their kernels would go untested."""
    if "default_sizes" not in request.fixturenames:
        monkeypatch.setattr(dense, "_LEAST_PRODUCTS", 0)
        monkeypatch.setattr(dense, "_LEAST_REUSE", dict.fromkeys(dense._LEAST_REUSE, 0))


@pytest.fixture
def default_sizes():
    """Leaves those limits as users have them."""
