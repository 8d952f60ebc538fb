"""The tests run on whatever device the library serves: KILN_LIBRARY chooses it."""

from pathlib import Path

import pytest
import torch

import kiln_kernels


def pytest_collection_modifyitems(config, items):
    try:
        backend = kiln_kernels.library_info().backend
    except RuntimeError as error:
        raise pytest.UsageError(error) from None
    unwanted = ("gpu",) if backend == "emulator" else ("checkpoint", "emulator")
    marked = [item for item in items if any(map(item.get_closest_marker, unwanted))]
    config.hook.pytest_deselected(items=marked)
    items[:] = [item for item in items if item not in marked]


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def device():
    return kiln_kernels.library_info().device_type


@pytest.fixture
def randn(device):
    """Draws seeded tensors on the library's device."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape, dtype=torch.bfloat16):
        return torch.randn(shape, generator=generator).to(device, dtype)

    return draw


@pytest.fixture
def hopper(monkeypatch):
    """Has the emulator play sm_90a. Gives the pipeline that the device then takes by default."""
    monkeypatch.setenv("KILN_TARGET", "sm_90a")
    return "v3" if kiln_kernels.current_target() in ("sm_90a", "gfx950") else "v2"
