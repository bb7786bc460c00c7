from training.conftest import one_thread  # noqa: F401
