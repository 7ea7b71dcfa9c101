"""Results do not depend on the caller's global torch settings, and those settings survive a call."""

import pytest
import torch
from caller_settings import CALLER_SETTINGS

from deduction_lab.patching.backends.torch_state import default_torch_state


def read_settings():
    operations = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul, torch.backends.cudnn.conv)
    return {
        "autocast": torch.is_autocast_enabled("cpu"),
        "inference": torch.is_inference_mode_enabled(),
        "grad": torch.is_grad_enabled(),
        "tensor": (torch.zeros(1).dtype, torch.zeros(1).device.type),
        "precisions": [operation.fp32_precision.replace("none", "ieee") for operation in operations],
    }


@pytest.mark.parametrize("setting", CALLER_SETTINGS)
def test_settings_are_reset_inside_and_restored_after_an_error(setting):
    with CALLER_SETTINGS[setting]():
        before = read_settings()
        with pytest.raises(KeyError), default_torch_state():
            inside, matmul_precision = read_settings(), torch.get_float32_matmul_precision()
            raise KeyError
        assert read_settings() == before
    assert matmul_precision == "highest"
    assert inside == {
        "autocast": False,
        "inference": False,
        "grad": True,
        "tensor": (torch.float32, "cpu"),
        "precisions": ["ieee"] * 3,
    }
