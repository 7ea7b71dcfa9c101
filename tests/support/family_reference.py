"""Compares a family's sweeps with plain torch hooks, registered by module name on the Hugging Face model."""

from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from tiny_families import build_family, load_family, make_prompts

import deduction_lab as dl
from deduction_lab.patching.ablation import ablate_nodes
from deduction_lab.patching.experiment import Experiment
from deduction_lab.patching.metrics import LOGIT_DIFF
from deduction_lab.patching.prompt_set import prepare_prompts
from deduction_lab.patching.sweeps import build_sweep

_ATTENTION_NAMES = ("self_attn", "attn", "attention", "self_attention", "mixer")
_PROJECTION_NAMES = ("o_proj", "c_proj", "dense", "out_proj")
_MIXER_NAMES = ("linear_attn", "mamba", "conv", "mixer", "self_attn")
_MLP_NAMES = ("mlp", "experts", "feed_forward", "block_sparse_moe", "shared_mlp", "fc2", "mixer")


def _get_children(module, names):
    return [child for name in names if (child := getattr(module, name, None)) is not None]


class HookReference:
    """A target is (module, whether its input is patched, the mask of what is patched given the activation)."""

    def __init__(self, hf_model, model, rows):
        self.hf_model, self.head_count = hf_model, model.heads
        [self.layers] = [
            m for name, m in hf_model.named_modules() if name.endswith((".layers", ".h", ".blocks"))
        ]
        self.clean, self.corrupt, batch_metric = model.make_batch(rows, LOGIT_DIFF)
        self.answers = batch_metric.answers.tokens

    def select_head(self, layer, head):
        if head == -1:
            return [(_get_children(self.layers[layer], _MIXER_NAMES)[0], False, lambda x: 1)]
        attention = _get_children(self.layers[layer], _ATTENTION_NAMES)[0]

        def make_mask(x):
            return torch.arange(x.shape[-1]) * self.head_count // x.shape[-1] == head

        return [(_get_children(attention, _PROJECTION_NAMES)[0], True, make_mask)]

    def select_mlp(self, layer, _=None):
        # BLOOM's MLP module adds the residual stream to the output of its last matrix.
        modules = [
            getattr(mlp, "dense_4h_to_h", mlp) for mlp in _get_children(self.layers[layer], _MLP_NAMES)
        ]
        return [(module, False, lambda x: 1) for module in modules]

    def select_position(self, layer, position):
        return [(self.layers[layer], False, lambda x: torch.arange(x.shape[-2])[:, None] == position)]

    def _run_with_hooks(self, tokens, targets, function):
        def hook(index, module, inputs, output=None):
            value = inputs if output is None else output
            is_tuple = isinstance(value, tuple)
            result = function(index, value[0] if is_tuple else value)
            return (result, *value[1:]) if is_tuple else result

        with ExitStack() as stack:
            for index, (module, is_input, _) in enumerate(targets):
                register = module.register_forward_pre_hook if is_input else module.register_forward_hook
                stack.enter_context(register(partial(hook, index)))
            right, wrong = self.hf_model(tokens, use_cache=False).logits[:, -1].gather(1, self.answers).T
        return right - wrong

    def compute_effects(self, targets, fraction=1.0, noising=False):
        """Return each prompt's patched − unpatched metric, with `fraction` of the source's activations."""
        base, source = (self.clean, self.corrupt) if noising else (self.corrupt, self.clean)
        stored = {}
        self._run_with_hooks(source, targets, lambda index, x: stored.setdefault(index, x).clone())
        patched = self._run_with_hooks(
            base, targets, lambda index, x: x + fraction * targets[index][2](x) * (stored[index] - x)
        )
        return patched - self._run_with_hooks(base, [], None)


def _compare_site(model, prompts, site, reference, select):
    """Return whether the model supports `site`. If it does, its effects must equal the reference's."""
    try:
        table = dl.patch(model, prompts, site)
    except dl.InputError as error:
        assert "cannot analyse" in str(error)
        return False
    columns = table.get("head", table.get("position", table["layer"]))
    cells = zip(table["layer"], columns, strict=True)
    expected = [reference.compute_effects(select(*cell)).mean().item() for cell in cells]
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(table["effect"], expected, atol=5e-5, rtol=1e-3, err_msg=site)
    return True


def _compare_ablation_and_gradients(model, rows, reference):
    heads, mlps = model.list_heads()[::3], model.list_mlps()[1:2]
    targets = [target for head in heads for target in reference.select_head(*head)]
    targets += [target for mlp in mlps for target in reference.select_mlp(mlp.layer)]
    whole, ablated = ablate_nodes(model, rows, [frozenset(), frozenset(heads + mlps)], LOGIT_DIFF, "corrupt")
    np.testing.assert_allclose(ablated - whole, reference.compute_effects(targets, noising=True), atol=2e-4)

    experiment = Experiment(model, rows)
    sweep = build_sweep(experiment, "head")
    fractions = torch.zeros(len(rows), 1, 1, requires_grad=True)
    reference.compute_effects(reference.select_head(*sweep.cells[0]), fractions).sum().backward()
    np.testing.assert_allclose(
        experiment.estimate_effects(sweep)[0], fractions.grad.flatten(), atol=1e-3, rtol=3e-3
    )


def compare_family(name):
    """Assert that the family `name` agrees with hooks in every call that it supports, and return what those are."""
    hf_model = build_family(name)
    model, prompts = load_family(hf_model), make_prompts(hf_model, count=12)
    rows = prepare_prompts(model, prompts).rows
    reference = HookReference(hf_model, model, rows)
    clean_value = reference._run_with_hooks(reference.clean, [], None).mean()
    np.testing.assert_allclose(dl.behaviour(model, prompts)["logit_diff"][0], clean_value, atol=1e-4)
    sites = {
        "residual": reference.select_position,
        "head": reference.select_head,
        "whole_mlp": reference.select_mlp,
    }
    support = {site: _compare_site(model, prompts, site, reference, select) for site, select in sites.items()}
    if support["head"]:
        _compare_ablation_and_gradients(model, rows, reference)
    return model, prompts, support
