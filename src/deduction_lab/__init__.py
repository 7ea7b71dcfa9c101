"""Deduction Lab's Python interface. Names load on first use, so importing the package does not import torch."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

from deduction_lab.errors import InputError

if TYPE_CHECKING:
    from deduction_lab.encoders import load_encoder, predict, train_encoder
    from deduction_lab.patching.circuits import evaluate
    from deduction_lab.patching.edges.calls import edges, faithfulness
    from deduction_lab.patching.loading import load_model
    from deduction_lab.patching.observation import attention, behaviour
    from deduction_lab.patching.prompts import read_prompts
    from deduction_lab.patching.sweeps import patch
    from deduction_lab.reporting.figures.plot import plot
    from deduction_lab.studies.ponens.problems.generation import generate_problems
    from deduction_lab.studies.ponens.problems.solver import solve

__all__ = [
    "InputError",
    "attention",
    "behaviour",
    "edges",
    "evaluate",
    "faithfulness",
    "generate_problems",
    "load_encoder",
    "load_model",
    "patch",
    "plot",
    "predict",
    "read_prompts",
    "solve",
    "train_encoder",
]

_MODULES_BY_NAME = {
    "generate_problems": "deduction_lab.studies.ponens.problems.generation",
    "solve": "deduction_lab.studies.ponens.problems.solver",
    "train_encoder": "deduction_lab.encoders",
    "load_encoder": "deduction_lab.encoders",
    "predict": "deduction_lab.encoders",
    "load_model": "deduction_lab.patching.loading",
    "read_prompts": "deduction_lab.patching.prompts",
    "behaviour": "deduction_lab.patching.observation",
    "attention": "deduction_lab.patching.observation",
    "evaluate": "deduction_lab.patching.circuits",
    "plot": "deduction_lab.reporting.figures.plot",
    "edges": "deduction_lab.patching.edges.calls",
    "faithfulness": "deduction_lab.patching.edges.calls",
    "patch": "deduction_lab.patching.sweeps",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    was_gc_enabled = gc.isenabled()
    gc.disable()  # Garbage collection takes a fifth of the time that importing torch and transformers does.
    try:
        return getattr(import_module(_MODULES_BY_NAME[name]), name)
    finally:
        if was_gc_enabled:
            gc.enable()
