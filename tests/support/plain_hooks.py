"""The reference: torch hooks on the Hugging Face model itself, with one prompt and one cell in each forward pass."""

from contextlib import ExitStack

import torch
from transformers import AutoModelForCausalLM

from deduction_lab.patching.prompt_set import prepare_prompts


def load_hf_model(directory):
    return AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32, attn_implementation="eager")


def get_first_attribute(module, *names):
    return next(getattr(module, name) for name in names if hasattr(module, name))


def compute_logit_diff(logits, reference):
    return logits[list(reference.row.answers)].mean() - logits[list(reference.row.wrong_answers)].mean()


class PromptReference:
    """A location is (point, layer). Every activation is viewed as (position, feature)."""

    def __init__(self, model, row, metric=compute_logit_diff):
        self.model, self.row, self.metric = model, row, metric
        self.layers = get_first_attribute(model.get_decoder(), "h", "layers")
        self.config = model.config.get_text_config()
        self.heads = self.config.num_attention_heads
        self.clean_logits, self.corrupt_logits = (
            self.compute_logits(row.clean),
            self.compute_logits(row.corrupt),
        )
        self.clean_value, self.corrupt_value = (
            float(metric(x, self)) for x in (self.clean_logits, self.corrupt_logits)
        )
        self._activations = {}

    def _get_attention(self, layer):
        return get_first_attribute(self.layers[layer], "attn", "attention", "self_attn", "self_attention")

    def _get_projection(self, point, layer):
        """The module that gives the queries, keys or values, and which of its outputs they are."""
        attention, index = self._get_attention(layer), "qkv".index(point)
        if hasattr(attention, f"{point}_proj"):
            return getattr(attention, f"{point}_proj"), slice(None)
        module = get_first_attribute(attention, "c_attn", "query_key_value", "qkv_proj")
        features = torch.arange(len(module.weight.T if hasattr(attention, "c_attn") else module.weight))
        if hasattr(attention, "query_key_value"):
            return module, features.view(self.heads, 3, -1)[:, index].flatten()
        shared = (len(features) - self.config.hidden_size) // 2
        return module, features.split([self.config.hidden_size, shared, shared])[index]

    def _register_hook(self, location, edit_activation):
        point, layer = location

        def apply_edit(tensor, features=slice(None)):
            tensor = tensor.clone()
            flat = tensor.view(len(self.row.clean), -1)
            flat[:, features] = edit_activation(flat[:, features].clone())
            return tensor

        if point == "z":
            output = get_first_attribute(self._get_attention(layer), "o_proj", "c_proj", "dense", "out_proj")
            return output.register_forward_pre_hook(lambda _, inputs: apply_edit(inputs[0]))
        if point in ("q", "k", "v"):
            module, features = self._get_projection(point, layer)
        else:
            module = (
                self.layers[layer]
                if point == "resid"
                else get_first_attribute(self.layers[layer], "mlp", "fc2")
            )
            features = slice(None)
        return module.register_forward_hook(
            lambda _, inputs, out: (
                (apply_edit(out[0]), *out[1:]) if isinstance(out, tuple) else apply_edit(out, features)
            )
        )

    @torch.no_grad()
    def compute_logits(self, tokens, *hooks):
        with ExitStack() as stack:
            for hook in hooks:
                stack.enter_context(self._register_hook(*hook))
            return self.model(torch.tensor([tokens]), use_cache=False).logits[0, -1]

    def run(self, tokens, *hooks):
        """Return the metric on `tokens` under `hooks`, each a location and a function that edits its activation."""
        return float(self.metric(self.compute_logits(tokens, *hooks), self))

    def read(self, tokens, location, *hooks):
        """Return the activation at `location` on `tokens` under `hooks`."""
        key = (tuple(tokens), location)
        if hooks or key not in self._activations:
            activations = []
            self.compute_logits(
                tokens, *hooks, (location, lambda activation: activations.append(activation) or activation)
            )
            if hooks:
                return activations[0]
            self._activations[key] = activations[0]
        return self._activations[key]

    def make_patch_hook(self, location, source, positions=slice(None), heads=None):
        def edit_activation(activation):
            mask = torch.zeros(len(activation), self.heads if heads is not None else 1, dtype=torch.bool)
            mask[torch.arange(len(activation))[positions].view(-1, 1), heads if heads is not None else 0] = (
                True
            )
            mask = mask.repeat_interleave(activation.shape[1] // mask.shape[1], dim=1)
            return torch.where(mask, source, activation)

        return location, edit_activation

    def compute_denoising_effect(self, location, positions=slice(None), heads=None):
        patch = self.make_patch_hook(location, self.read(self.row.clean, location), positions, heads)
        return self.run(self.row.corrupt, patch) - self.corrupt_value

    def run_through_head(self, tokens, layer, head, *hooks):
        """Return the metric on `tokens` when `hooks` affect only the output of `head` in `layer`."""
        z = self.read(tokens, ("z", layer), *hooks)
        return self.run(tokens, self.make_patch_hook(("z", layer), z, heads=[head]))

    def compute_head_input_effect(self, point, layer, head, positions=slice(None)):
        patch = self.make_patch_hook((point, layer), self.read(self.row.clean, (point, layer)), positions)
        return self.run_through_head(self.row.corrupt, layer, head, patch) - self.corrupt_value

    def path(self, layer, head, receiver, fraction=1):
        """Return the effect of noising the path from `head` in `layer` to `receiver` by `fraction`."""
        clean, receiver_layer = self.row.clean, receiver.head.layer if receiver.head else len(self.layers)
        hooks = [
            self.make_patch_hook(("z", layer_index), self.read(clean, ("z", layer_index)))
            for layer_index in range(receiver_layer)
        ]
        sender_output = self.read(clean, ("z", layer)).lerp(
            self.read(self.row.corrupt, ("z", layer)), fraction
        )
        hooks.append(self.make_patch_hook(("z", layer), sender_output, heads=[head]))
        if receiver.head is None:
            return self.run(clean, *hooks) - self.clean_value
        if receiver.input:
            location = (receiver.input, receiver_layer)
            hooks = [self.make_patch_hook(location, self.read(clean, location, *hooks))]
        return self.run_through_head(clean, *receiver.head, *hooks) - self.clean_value


def build_references(hf_model, model, prompts, metric=compute_logit_diff):
    return [PromptReference(hf_model, row, metric) for row in prepare_prompts(model, prompts).rows]


def compute_ablated_metrics(references, nodes, replacement):
    """Each prompt's metric with some nodes replaced. A mean is over the prompts of one length, in the ablated run."""
    hooks = [[] for _ in references]
    for layer in range(len(references[0].layers)):
        heads = [node.head for node in nodes if node.layer == layer and len(node) == 2]
        for point, head_indices in (("z", heads), ("mlp", None)):
            if not (heads if point == "z" else (layer,) in nodes):
                continue
            location = (point, layer)
            activations = [
                reference.read(reference.row.clean, location, *prompt_hooks)
                for reference, prompt_hooks in zip(references, hooks, strict=True)
            ]
            for reference, prompt_hooks, activation in zip(references, hooks, activations, strict=True):
                values = {
                    "zero": 0 * activation,
                    "mean": torch.stack(
                        [other for other in activations if len(other) == len(activation)]
                    ).mean(0),
                    "corrupt": reference.read(reference.row.corrupt, location),
                }
                prompt_hooks.append(
                    reference.make_patch_hook(location, values[replacement], heads=head_indices)
                )
    return [
        reference.run(reference.row.clean, *prompt_hooks)
        for reference, prompt_hooks in zip(references, hooks, strict=True)
    ]
