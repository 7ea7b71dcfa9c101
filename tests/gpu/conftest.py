"""These tests compare a GPU with the CPU. The GPU is a fake one, unless `./check gpu` selects a real one."""

import os

import pytest
import torch
from fake_gpu import use_fake_gpu

from deduction_lab.studies.ponens.problems.generation import generate_splits
from deduction_lab.studies.ponens.problems.tokens import encode_problems


@pytest.fixture(scope="session")
def is_real_gpu():
    return os.getenv("DEDUCTION_LAB_TEST_CUDA") == "1"


@pytest.fixture
def gpu_device(is_real_gpu):
    if is_real_gpu:
        yield torch.device("cuda")
    else:
        with use_fake_gpu() as device:
            yield device


@pytest.fixture
def real_gpu_device(is_real_gpu):
    if not is_real_gpu:
        pytest.skip("needs a CUDA device, and `./check gpu`")
    return torch.device("cuda")


@pytest.fixture(scope="session")
def problems():
    splits = generate_splits(2, {"train": 512, "validation": 64, "test": 64}, seed=0)
    return {name: encode_problems(split.text) for name, split in splits.items()}
