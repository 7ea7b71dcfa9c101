"""The reference for edges: the Hugging Face model's own layers, called once for each receiver, on one prompt.

Unlike the package, it knows each family's modules by name.
"""

import copy
import sys
from collections import defaultdict
from contextlib import ExitStack

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

PARALLEL = ("gpt_neox", "phi")
NORM_AFTER_HEADS = ("gemma2", "gemma3_text", "gemma4_text", "olmo2", "olmo3", "afmoe", "exaone4")


def run_attention(module, q, k, v, *arguments, **options):
    """Eager attention that records its keys and values, and uses `module.replacement` for them if it is set."""
    module.keys_and_values = k, v
    k, v = getattr(module, "replacement", None) or (k, v)
    return sys.modules[type(module).__module__].eager_attention_forward(
        module, q, k, v, *arguments, **options
    )


AttentionInterface.register("edge_reference", run_attention)
AttentionMaskInterface.register("edge_reference", eager_mask)


def make_reference_model(hf_model):
    model = copy.deepcopy(hf_model)
    model.config._attn_implementation = "edge_reference"
    return model


def find_child(module, *names):
    return next((child for name in names if (child := getattr(module, name, None)) is not None), None)


def prune_edges(edges):
    while True:
        with_input = {"input", *(receiver.partition("<")[0] for _, receiver in edges)}
        with_output = {"logits", *(sender for sender, _ in edges)}
        kept = {(s, r) for s, r in edges if s in with_input and r.partition("<")[0] in with_output}
        if kept == edges:
            return edges
        edges = kept


class ReferenceLayer:
    def __init__(self, module, index, config):
        self.module, self.index, self.call_arguments = module, index, None
        self.attention = find_child(module, "attn", "attention", "self_attn")
        self.mixer = find_child(module, "linear_attn", "mamba", "conv")
        self.projection = find_child(self.attention, "o_proj", "c_proj", "dense", "out_proj")
        self.heads = [f"a{index}.h{head}" for head in range(config.num_attention_heads) if self.attention]
        self.head_norm = module.post_attention_layernorm if config.model_type in NORM_AFTER_HEADS else None
        multiplier = getattr(config, "residual_multiplier", 1)
        self.head_scale = getattr(config, "attention_out_multiplier", multiplier)
        self.mixer_scale = getattr(config, "ssm_out_multiplier", multiplier)
        self.residual_scale = getattr(module, "layer_scalar", 1)

    def call(self, hidden_states, token_inputs=None):
        (_, *arguments), options = self.call_arguments
        output = self.module(hidden_states[None], *(token_inputs or arguments), **options)
        return output[0].view_as(hidden_states)

    def read_output(self, submodule, hidden_states):
        calls = []
        with submodule.register_forward_hook(lambda _, inputs, output: calls.append((inputs, output))):
            self.call(hidden_states)
        return calls[0]

    def compute_bias(self):
        return 0 if self.projection is None or self.projection.bias is None else self.projection.bias

    def compute_head(self, head, query_input, keys, values):
        self.attention.replacement = keys, values
        [z], _ = self.read_output(self.projection, query_input)
        self.attention.replacement = None
        is_own = torch.arange(z.shape[-1]) * len(self.heads) // z.shape[-1] == head
        return self.projection(z[0] * is_own) - self.compute_bias()

    def compute_keys_and_values(self, hidden_states):
        self.call(hidden_states)
        return self.attention.keys_and_values

    def compute_mlp(self, hidden_states, token_inputs):
        with ExitStack() as hooks:
            for submodule in filter(None, (self.projection, self.mixer)):
                hooks.enter_context(submodule.register_forward_hook(lambda _, inputs, output: 0 * output))
            return self.call(hidden_states, token_inputs) / self.residual_scale - hidden_states


class EdgeReference:
    """`get_edge(sender, receiver, key, output)` gives what an edge carries; `key` names `output` in a run's outputs."""

    def __init__(self, model, row):
        self.model, self.row, self.config = model, row, model.config
        modules = find_child(model.get_decoder(), "h", "layers")
        self.layers = [ReferenceLayer(module, index, self.config) for index, module in enumerate(modules)]
        self.corrupt_inputs, self.corrupt_value = self.record_inputs(row.corrupt)
        self.clean_inputs, self.clean_value = self.record_inputs(row.clean)
        self.clean, self.corrupt = (
            self.run_graph(inputs)[1] for inputs in (self.clean_inputs, self.corrupt_inputs)
        )

    def compute_metric(self, tokens):
        logits = self.model(torch.tensor([tokens]), use_cache=False).logits[0, -1]
        return logits[list(self.row.answers)].mean() - logits[list(self.row.wrong_answers)].mean()

    def record_inputs(self, tokens):
        """Return the embeddings, with any that go to single layers, and the plain model's metric."""
        with ExitStack() as hooks:
            for layer in self.layers:

                def record_call(_, *call, layer=layer):
                    layer.call_arguments = call

                hooks.enter_context(layer.module.register_forward_pre_hook(record_call, with_kwargs=True))
            value = float(self.compute_metric(tokens))
        inputs = {"input": self.layers[0].call_arguments[0][0][0]}
        if getattr(self.config, "hidden_size_per_layer_input", 0):
            inputs |= {f"tokens{layer.index}": layer.call_arguments[0][1] for layer in self.layers}
        return inputs, value

    def find_kv_layer(self, layer):
        if not getattr(layer.attention, "is_kv_shared_layer", False):
            return layer
        sources = [other for other in self.layers if not other.attention.is_kv_shared_layer]
        return [other for other in sources if other.attention.layer_type == layer.attention.layer_type][-1]

    def run_graph(self, inputs, get_edge=lambda sender, receiver, key, output: output):
        """Return the metric, and every sender's output."""
        outputs = dict(inputs)

        def read_input(receiver, layer_count, with_next_heads=False):
            def read_edge(sender):
                return get_edge(sender, receiver, sender, outputs[sender])

            total = read_edge("input")
            for layer in self.layers[: layer_count + with_next_heads]:
                if layer.heads:
                    head_sum = layer.compute_bias() + sum(map(read_edge, layer.heads))
                    total = total + layer.head_scale * (
                        layer.head_norm(head_sum) if layer.head_norm else head_sum
                    )
                if layer.mixer:
                    total = total + layer.mixer_scale * read_edge(f"a{layer.index}")
                if layer.index < layer_count:
                    total = (total + read_edge(f"m{layer.index}")) * layer.residual_scale
            return total

        for index, layer in enumerate(self.layers):
            source = self.find_kv_layer(layer)
            for head, name in enumerate(layer.heads):
                keys, _ = source.compute_keys_and_values(read_input(f"{name}<k>", source.index))
                _, values = source.compute_keys_and_values(read_input(f"{name}<v>", source.index))
                outputs[name] = layer.compute_head(head, read_input(f"{name}<q>", index), keys, values)
            if layer.mixer:
                outputs[f"a{index}"] = layer.read_output(layer.mixer, read_input(f"a{index}", index))[1][0]
            name, key = f"m{index}", f"tokens{index}"
            token_inputs = [get_edge("input", name, key, outputs[key])] if key in outputs else None
            mlp_input = read_input(name, index, self.config.model_type not in PARALLEL)
            outputs[name] = layer.compute_mlp(mlp_input, token_inputs)
        final = read_input("logits", len(self.layers))
        with self.layers[-1].module.register_forward_hook(
            lambda _, inputs, output: (final[None],) if isinstance(output, tuple) else final[None]
        ):
            return self.compute_metric(self.row.clean), outputs

    def run_circuit(self, edges):
        def get_edge(sender, receiver, key, output):
            return output if (sender, receiver) in edges else self.corrupt[key]

        return float(self.run_graph(self.clean_inputs, get_edge)[0])

    def compute_effects(self, fractions):
        """Return each edge's derivative along its sender's clean − corrupt output, averaged over the runs."""
        effects = defaultdict(float)
        for fraction in fractions:
            offsets = defaultdict(lambda: torch.zeros((), requires_grad=True))

            def get_edge(sender, receiver, key, output, offsets=offsets):
                return output + offsets[sender, receiver] * (self.clean[key] - self.corrupt[key])

            inputs = {
                key: self.corrupt_inputs[key].lerp(clean, fraction)
                for key, clean in self.clean_inputs.items()
            }
            gradients = torch.autograd.grad(self.run_graph(inputs, get_edge)[0], list(offsets.values()))
            for edge, gradient in zip(offsets, gradients, strict=True):
                effects[edge] += float(gradient) / len(fractions)
        return effects
