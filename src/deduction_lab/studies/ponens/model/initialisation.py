"""Initial weights: BERT's, or weights from which matching letters is easy to learn."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from deduction_lab.studies.ponens.model.encoder import Block, Encoder
from deduction_lab.studies.ponens.model.recipe import Recipe, Run
from deduction_lab.studies.ponens.problems.tokens import ANTECEDENTS, CONSEQUENTS, LETTER_COUNT, START_TOKEN

_EMBEDDING_STD = {"bert": 0.02, "fan_in": 0.3}


@torch.no_grad()
def make_initial_encoder(run: Run) -> Encoder:
    """Return the untrained model of `run`, on the CPU, so that it is the same for every device."""
    torch.manual_seed(run.seed)
    recipe = run.recipe
    model = Encoder(recipe, run.layers, run.heads, run.level)
    std = _EMBEDDING_STD[recipe.initialisation]
    for linear in model.modules():
        # The two-layer readout has no biases, and keeps torch's default initialisation.
        if isinstance(linear, nn.Linear) and linear.bias is not None:
            is_bert = recipe.initialisation == "bert"
            linear.weight.normal_(std=std if is_bert else linear.in_features**-0.5)
            linear.bias.zero_()
    model.letters.normal_(std=std)
    positions = model.positions.normal_(std=std)
    if recipe.divided_embeddings:
        model.letters[:, _count_letter_dimensions(recipe) :] = 0
        positions[:, : _count_letter_dimensions(recipe)] = 0
    if recipe.orthogonal_embeddings:
        _orthogonalise_embeddings(model.letters[:, : _count_letter_dimensions(recipe)], std)
        _orthogonalise_embeddings(positions[:, _count_letter_dimensions(recipe) % recipe.width :], std)
    _correlate_weights(positions[CONSEQUENTS], positions[ANTECEDENTS], recipe.rule_correlation)
    positions *= recipe.position_scale
    for layer, block in enumerate(model.blocks):
        _initialise_block(block, layer, recipe)
    model.blocks[-1].attention.query.weight.mul_(recipe.last_query_scale)
    if model.token_type is not None:
        model.token_type.normal_(std=std)
    if recipe.frozen_start_embedding:
        model.letters[START_TOKEN] = 0
    return model


def resample_letter_embeddings(model: Encoder, recipe: Recipe) -> Float[Tensor, "letter width"]:
    """Return new random embeddings for a to z, so that the model can use only the equality of letters."""
    letters = torch.randn_like(model.letters) * _EMBEDDING_STD[recipe.initialisation]
    letters[:, _count_letter_dimensions(recipe) :] = 0
    return torch.cat([letters[:LETTER_COUNT], model.letters[LETTER_COUNT:]])


def _count_letter_dimensions(recipe: Recipe) -> int:
    return 2 * recipe.width // 3 if recipe.divided_embeddings else recipe.width


def _initialise_block(block: Block, layer: int, recipe: Recipe) -> None:
    attention = block.attention
    query, key = attention.query.weight, attention.key.weight
    _correlate_weights(key, query, recipe.key_correlation)
    query *= recipe.query_scale
    key *= recipe.key_scale
    attention.output.weight.mul_(recipe.residual_scale)
    block.contract.weight.mul_(recipe.residual_scale)
    if recipe.divided_embeddings:
        reads_letters = (torch.arange(len(query)) // attention.size + layer) % 2 == 0
        is_letter_dimension = torch.arange(recipe.width) < _count_letter_dimensions(recipe)
        input_mask = (reads_letters[:, None] == is_letter_dimension).float()
        for weight in (query, key):
            weight *= input_mask / input_mask.mean(1, keepdim=True).sqrt()
        # Layer norm shrinks letter embeddings when position embeddings are larger, so the queries compensate.
        query[reads_letters] *= recipe.position_scale


def _orthogonalise_embeddings(embeddings: Float[Tensor, "item dimension"], std: float) -> None:
    basis = nn.init.orthogonal_(torch.empty(embeddings.shape))
    embeddings.copy_(basis * std * max(basis.shape) ** 0.5)


def _correlate_weights(noise: Tensor, target: Tensor, correlation: float) -> None:
    noise.mul_((1 - correlation**2) ** 0.5).add_(target, alpha=correlation)
