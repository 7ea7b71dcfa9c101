import pytest
import torch
from bert import BertClassifier

from deduction_lab.studies.ponens.experiments.ablation import (
    Ablation,
    AblationHook,
    list_ablations,
    measure_ablations,
)
from deduction_lab.studies.ponens.experiments.ablation_summary import make_paper_table
from deduction_lab.studies.ponens.experiments.construction import (
    compute_brute_force_counts,
    evaluate_construction,
)
from deduction_lab.studies.ponens.experiments.plan import make_changes
from deduction_lab.studies.ponens.model.encoder import Encoder
from deduction_lab.studies.ponens.model.initialisation import make_initial_encoder
from deduction_lab.studies.ponens.model.trainer import Trainer
from deduction_lab.studies.ponens.problems.tokens import START_TOKEN


@pytest.fixture
def tokens(splits):
    return torch.tensor(splits["test"][:16]).long()


def make_perturbed_encoder(run):
    """A model in which no bias is zero and no gain is one."""
    model = make_initial_encoder(run).eval()
    for weight in model.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    return model


@pytest.mark.parametrize("recipe", ["paper", "bert"])
@pytest.mark.parametrize(("layers", "heads"), [(1, 48), (2, 1), (3, 4)])
def test_published_recipes_match_bert_model_in_logits_and_gradients(paper, tokens, recipe, layers, heads):
    model = make_perturbed_encoder(paper.select_recipe(recipe).run(layers, heads, 0, make_changes(width=96)))
    reference = BertClassifier(model).eval()
    actual, expected = model(tokens).logit, reference(tokens)
    assert expected.std() > 1e-3
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    actual.sum().backward()
    expected.sum().backward()
    assert len(reference.parameter_pairs) == len(list(model.parameters()))
    for parameter, copy in reference.parameter_pairs.items():
        # The last layer's key bias does not change the softmax, so the encoder never reads it.
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        torch.testing.assert_close(gradient.view_as(copy), copy.grad, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("layers", "heads"), [(1, 48), (3, 4)])
def test_ten_adam_steps_of_the_bert_recipe_match_bert_model(bert, splits, layers, heads):
    overrides = make_changes(
        width=96, dropout=0, batch=32, learning_rate=1e-3, warmup_steps=4, check_steps=10
    )
    run = bert.run(layers, heads, 0, overrides).model_copy(update={"precision": "float32"})
    trainer = Trainer(run, splits, torch.device("cpu"))
    reference, tokens = BertClassifier(trainer.model), torch.tensor(splits["test"]).long()
    initial_logits = reference(tokens).detach()
    optimizer = torch.optim.Adam(reference.parameters())
    for step, batch in enumerate(trainer.sampler.iterate_batches(0, 10)):
        trainer.train_step()
        optimizer.param_groups[0]["lr"] = 1e-3 * min(1, (step + 1) / 4)
        optimizer.zero_grad()
        torch.nn.BCELoss()(reference(batch.tokens.long()).sigmoid(), batch.labels.float()).backward()
        optimizer.step()
    actual, expected = trainer.model(tokens).logit, reference(tokens)
    assert (actual - expected).norm() < 1e-3 * (expected - initial_logits).norm()
    assert not trainer.model.letters[START_TOKEN].any()


def test_the_bert_recipe_has_the_parameter_count_of_the_paper(bert):
    model = make_initial_encoder(bert.run(2, 6, 0))
    unused_pooler, unused_token_type = 768 * 769, 768
    assert (
        sum(weight.numel() for weight in model.parameters()) + unused_pooler + unused_token_type == 14_813_199
    )
    assert model.token_type.std().item() == pytest.approx(0.02, rel=0.1)
    assert model.readout[0].weight.abs().max().item() == pytest.approx(768**-0.5, rel=0.01)


def test_paper_block_has_berts_parameter_count(paper):
    with torch.device("meta"):
        four, five = (Encoder(paper.get_recipe(2, heads), 2, heads, 2).blocks[0] for heads in (4, 5))
    assert sum(weight.numel() for weight in four.parameters()) == 7_087_872
    assert five.attention.size == 153


@pytest.mark.parametrize("heads", [1, 7, 48])
def test_one_layer_table_matches_the_general_route(fast, tokens, heads):
    model = make_perturbed_encoder(fast.run(1, heads, 0))
    general = model(tokens, lambda site, layer, value: value).logit
    torch.testing.assert_close(model(tokens).logit, general, atol=1e-3, rtol=1e-3)


def run_reference_forward(model, tokens, removed):
    """A pre-norm encoder written out at every position, with one part left out."""

    def is_kept(component, layer):
        return removed not in (Ablation(component, layer), Ablation("all_blocks" * (component == "block")))

    hidden_states = model.letters[tokens] + model.positions * is_kept("positions", None)
    for layer, block in enumerate(model.blocks, 1):
        if not is_kept("block", layer):
            continue
        attention, normed = block.attention, block.before_attention(hidden_states)
        parts = (p(normed).chunk(model.heads, -1) for p in (attention.query, attention.key, attention.value))
        heads = [
            torch.nn.functional.scaled_dot_product_attention(*qkv)
            * (removed != Ablation("head", layer, head))
            for head, qkv in enumerate(zip(*parts, strict=True), 1)
        ]
        attended = attention.output(torch.cat(heads, -1)) * is_kept("attention", layer)
        hidden_states = hidden_states * is_kept("first_residual", layer) + attended
        mlp_output = block.contract(block.expand(block.before_feedforward(hidden_states)).relu())
        hidden_states = hidden_states * is_kept("second_residual", layer) + mlp_output * is_kept(
            "feedforward", layer
        )
    return model.readout(model.last_norm(hidden_states))[:, 0, 0]


@torch.no_grad()
def test_each_ablation_changes_only_what_it_names(fast, tokens):
    model, results = make_perturbed_encoder(fast.run(3, 4, 0)), set()
    for ablation in list_ablations(3, 4):
        actual = model(tokens, AblationHook(ablation)).logit
        torch.testing.assert_close(
            actual, run_reference_forward(model, tokens, ablation), atol=1e-4, rtol=1e-4
        )
        results.add(tuple(actual.tolist()))
    assert len(results) == len(list_ablations(3, 4))


def test_ablations_are_those_of_table_1(fast, splits):
    actual = measure_ablations(make_initial_encoder(fast.run(3, 4, 0)), splits["test"][:8])
    assert len(actual) == len(make_paper_table()) == len(actual.merge(make_paper_table())) == 30


def test_the_construction_is_always_right(splits):
    assert evaluate_construction(splits["train"])["main"].test_accuracy.item() == 1
    assert compute_brute_force_counts()["count"].tolist() == [702, 21_936_200, 422_500, 274_202_500]
