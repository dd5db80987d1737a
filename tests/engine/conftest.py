import jax
import pytest


@pytest.fixture
def quick_xla():
    """XLA without its optimiser, for tests in which it compiles much and runs little."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
