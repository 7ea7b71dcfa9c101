"""Hugging Face's BertModel, which the authors used: the reference for tests and benchmarks."""

from copy import deepcopy

from jaxtyping import Float, Int
from torch import Tensor, nn
from transformers import BertConfig, BertModel

from deduction_lab.studies.ponens.model.encoder import Encoder
from deduction_lab.studies.ponens.problems.tokens import START_TOKEN, VOCABULARY_SIZE


class BertClassifier(nn.Module):
    """A BertModel with a readout of the start token, holding a copy of a post-norm encoder's weights.

    `parameter_pairs` maps each of the encoder's parameters to its copy.
    """

    def __init__(self, model: Encoder) -> None:
        super().__init__()
        position_count, width = model.positions.shape
        config = BertConfig(
            vocab_size=VOCABULARY_SIZE,
            hidden_size=width,
            num_hidden_layers=model.layers,
            num_attention_heads=model.heads,
            intermediate_size=model.blocks[0].expand.out_features,
            hidden_act="gelu" if isinstance(model.blocks[0].activation, nn.GELU) else "relu",
            hidden_dropout_prob=model.dropout.p,
            attention_probs_dropout_prob=model.dropout.p,
            max_position_embeddings=position_count,
            type_vocab_size=1,
            pad_token_id=START_TOKEN if model.frozen_start_embedding else None,
        )
        self.bert, self.readout = BertModel(config, add_pooling_layer=False), deepcopy(model.readout)
        embeddings = self.bert.embeddings
        self.parameter_pairs = {
            model.letters: embeddings.word_embeddings.weight,
            model.positions: embeddings.position_embeddings.weight,
        }
        if model.token_type is None:
            embeddings.token_type_embeddings.requires_grad_(False).weight.zero_()
        else:
            self.parameter_pairs[model.token_type] = embeddings.token_type_embeddings.weight
        module_pairs = [(model.first_norm, embeddings.LayerNorm), (model.readout, self.readout)]
        for block, layer in zip(model.blocks, self.bert.encoder.layer, strict=True):
            module_pairs += [
                (block.attention.query, layer.attention.self.query),
                (block.attention.key, layer.attention.self.key),
                (block.attention.value, layer.attention.self.value),
                (block.attention.output, layer.attention.output.dense),
                (block.after_attention, layer.attention.output.LayerNorm),
                (block.expand, layer.intermediate.dense),
                (block.contract, layer.output.dense),
                (block.after_feedforward, layer.output.LayerNorm),
            ]
        for source, target in module_pairs:
            self.parameter_pairs |= zip(source.parameters(), target.parameters(), strict=True)
        for source, target in self.parameter_pairs.items():
            target.detach().copy_(source.detach())

    def forward(self, tokens: Int[Tensor, "problem position"]) -> Float[Tensor, " problem"]:
        """Return the logit of True."""
        return self.readout.forward(self.bert(tokens).last_hidden_state[:, 0])[:, 0]
