import re
from itertools import product
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from legibility import find_legibility_errors, get_figure_text
from matplotlib.figure import Figure
from PIL import Image

import deduction_lab as dl
from deduction_lab.config.settings import load_settings
from deduction_lab.reporting.claims.claim import load_claims
from deduction_lab.reporting.figures import theme
from deduction_lab.reporting.figures.beyond import levels
from deduction_lab.reporting.figures.syllogism import fig4, fig5
from deduction_lab.reporting.figures.tasks import sweeps
from deduction_lab.reporting.figures.tasks.footer import explain_mixer_names

HEADS = [f"a{layer}.h{layer - 8}" for layer in range(23, 12, -1)]
TOKENS = [
    "All",
    "[s]",
    "are",
    "[m1]",
    ".",
    "All",
    "[m2]",
    "are",
    "[p]",
    ".",
    "Therefore",
    ",",
    "all",
    "[s]",
    "are",
]
METADATA = {"model": "gpt2", "prompts": 90, "set": "symbolic"}


def make_grid(**axes):
    return pd.DataFrame(product(*axes.values()), columns=list(axes))


def add_estimate(table, name, value, low="low", high="high"):
    return table.assign(**{name: value, low: value - 0.02, high: value + 0.02})


def make_ablation_tables():
    table = make_grid(
        condition=["symbolic", "digits", "quantifiers"],
        circuit=["paper", "found"],
        test=["necessity", "sufficiency"],
        step=range(len(HEADS) + 1),
    )
    orders = {"necessity": [None, *HEADS], "sufficiency": [None, *HEADS[::-1]]}
    table["name"] = [orders[test][step] for test, step in zip(table.test, table.step, strict=True)]
    for name, value in {"logit_diff": table.step / 10, "baseline": 0.6}.items():
        table = add_estimate(table, name, value, f"{name}_low", f"{name}_high")
    return {"main": table.assign(size=len(HEADS), **METADATA)}


def make_sweep_tables():
    """Patching at [p] raises the logit difference, but clean − corrupt is negative."""
    heads = make_grid(layer=range(24), head=range(16))
    residual = make_grid(layer=range(24), position=range(15)).assign(
        token=lambda t: np.take(TOKENS, t.position)
    )
    effect = 3.0 * (residual.token == "[p]") - 1.5 * (residual.token == "[m1]")
    residual = residual.assign(effect=effect, score=effect / -0.01, gap_low=-0.3, gap_high=0.3)
    lens = make_grid(attended=list("ABCDEF"), output=list("ABCDEF")).assign(
        logit=-1.0, fits=True, name="a11.h10"
    )
    attention = make_grid(name=HEADS, position=range(15)).assign(token=lambda t: np.take(TOKENS, t.position))
    attention["role"] = np.where(attention.name == HEADS[0], "suppression", "negative copy")
    return {
        "main": add_estimate(heads, "score", heads.layer * heads["head"] / 400).assign(**METADATA),
        "residual_middle": residual.drop(columns="gap_low"),
        "residual_all": residual,
        "lens": lens,
        "attention": add_estimate(attention, "attention", 1 / 15).assign(**METADATA),
    }


def make_level_tables():
    runs = make_grid(aids=["loose problems + rising level", "hints"], level=range(3, 8), seed=range(2))
    runs = runs.assign(
        arm="", recipe="scaled", layers=runs.level + 1, heads=4, run=runs.index, test_accuracy=0.9
    )
    runs = runs.assign(examples=10**runs.level, solved=runs.level < 5)
    curves = make_grid(run=runs.run, examples=[0, 2_700_000]).assign(validation_accuracy=0.5)
    return {"main": runs, "curves": curves}


def draw_plain_figure(tables):
    """Return a matplotlib figure that does not use `ResponsiveFigure`."""
    figure = Figure(figsize=(theme.PAGE_WIDTH, 2.5))
    ax = figure.subplots()
    for index in range(6):
        ax.plot(
            [f"category {number}" for number in range(9)], [index] * 9, label=f"a long name, number {index}"
        )
    ax.set_title("A panel's title that is a good deal longer than one column of a paper")
    figure.legend(loc="outside lower center", ncols=6)
    figure.suptitle("The heading, which is also a good deal longer than one column of a paper")
    return theme.Drawing(figure, "one run")


@pytest.mark.parametrize("width", [3.25, None])
@pytest.mark.parametrize(
    ("draw", "tables"),
    [
        (fig4.draw_figure, make_sweep_tables),
        (fig5.draw_figure, make_ablation_tables),
        (levels.draw_figure, make_level_tables),
        (draw_plain_figure, dict),
    ],
)
def test_text_is_legible_at_each_width(render_figure, draw, tables, width):
    figure = render_figure(draw, tables(), width=width)
    assert figure.get_figwidth() == (width or theme.PAGE_WIDTH) and find_legibility_errors(figure) == []


def test_legibility_check_reports_each_kind_of_error():
    figure = Figure(figsize=(2, 1))
    for x, text, size in [(0.1, "one", 8), (0.15, "other", 8), (0.9, "outside", 8), (0.6, "tiny", 4)]:
        figure.text(x, 0.5, text, size=size)
    assert find_legibility_errors(figure) == ["small: tiny", "cut off: outside", "overlap: one | other"]


def test_every_format_has_the_configured_width(render_figure, tmp_path):
    render_figure(draw_plain_figure, {}, "pdf", "svg", "png", "tiff", "jpg", width=3.25, dpi=300)
    box = re.search(rb"/MediaBox \[ 0 0 ([\d.]+) ", (tmp_path / "figure.pdf").read_bytes())
    assert float(box[1]) == 3.25 * 72
    assert ElementTree.parse(tmp_path / "figure.svg").getroot().get("width") == "234pt"
    for extension in ("png", "tiff", "jpg"):
        with Image.open(tmp_path / f"figure.{extension}") as image:
            assert (image.width, round(image.info["dpi"][0])) == (975, 300)


@pytest.mark.parametrize(("title", "footer"), [(True, False), (False, True)])
def test_title_and_footer_can_each_be_omitted(render_figure, title, footer):
    text = get_figure_text(render_figure(draw_plain_figure, {}, title=title, footer=footer))
    assert ("The heading" in text, "Preset quick · one run" in text) == (title, footer)
    assert "A panel's title" in text


@pytest.mark.parametrize(("key", "value"), [("width", 83), ("formats", ["docx"])])
def test_an_invalid_figure_setting_is_named_in_the_error(key, value):
    with pytest.raises(dl.InputError, match=f"figures.{key}"):
        load_settings({"figures": {key: value}})


def test_claims_refer_to_the_right_panels_of_figure_5(render_figure):
    titles = [ax.get_title("left") for ax in render_figure(fig5.draw_figure, make_ablation_tables()).axes]
    claims = [
        each for group in load_claims().values() for each in group if each.place in ("Figure 5a", "Figure 5b")
    ]
    assert len(claims) >= 6
    for claim in claims:
        terms = (
            "digits" if "digits" in claim.where else "“Every”" if "quantifiers" in claim.where else "letters"
        )
        assert any(title.startswith(f"{claim.place[-1]}  With {terms}") for title in titles)


def test_each_order_of_heads_has_its_own_axis(render_figure):
    knocked_out, restored = (
        [label.get_text() for label in ax.get_xticklabels()]
        for ax in render_figure(fig5.draw_figure, make_ablation_tables()).axes[:2]
    )
    assert knocked_out[:3] == ["none", "23.15", "22.14"] and restored[1:] == knocked_out[:0:-1]


def test_the_all_term_map_keeps_its_sign_when_the_gap_is_negative(render_figure):
    [ax] = [
        ax
        for ax in render_figure(fig4.draw_figure, make_sweep_tables()).axes
        if ax.get_title("left").startswith("d ")
    ]
    assert ax.images[0].get_array()[0, [TOKENS.index("[m1]"), TOKENS.index("[p]")]].tolist() == [-0.5, 1]


def make_long_sweep(length):
    table = make_grid(layer=range(3), position=range(length)).assign(
        token=lambda t: "word" + t.position.astype(str)
    )
    return table.assign(score=np.where((table.layer == 1) & (table.position == 37), -0.9, 0.01))


def test_every_token_of_a_long_prompt_is_labelled():
    figure = dl.plot(make_long_sweep(60))
    assert find_legibility_errors(figure) == [] and {f"word{index}" for index in range(60)} <= set(
        get_figure_text(figure).split()
    )


def test_a_very_long_prompt_is_collapsed_around_its_largest_values():
    figure = dl.plot(make_long_sweep(500))
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    counts = [
        int(collapsed[1]) if (collapsed := re.match(r"\((\d+) tokens", label)) else 1 for label in labels
    ]
    assert find_legibility_errors(figure) == [] and sum(counts) == 500 and labels[-1] == "word499  499"
    assert figure.axes[0].images[0].get_array()[labels.index("word37  37")].tolist() == [0.01, -0.9, 0.01]


def make_hybrid_sweep(head_count):
    """Return a screened head sweep in which layers 0 and 2 have no attention, and layer 1 has `head_count` heads."""
    rows = [(0, -1, 0.9), *((1, head, 0.1 * head) for head in range(head_count)), (2, -1, -0.5)]
    table = pd.DataFrame(rows, columns=["layer", "head", "score"])
    return add_estimate(table, "score", table.score).assign(exact=table.layer == 0)


def test_a_token_mixer_is_one_cell_that_spans_its_row():
    figure = dl.plot(make_hybrid_sweep(3))
    ax, text = figure.axes[0], get_figure_text(figure)
    assert ax.images[0].get_array().tolist() == [[0.9] * 3, [0, 0.1, 0.2], [-0.5] * 3]
    assert [(patch.get_y(), patch.get_width()) for patch in ax.patches] == [(-0.5, 3), (1.5, 3)]
    assert ax.collections[0].get_offsets().tolist() == [[1, 0]]
    assert "a0: +0.90" in text and "token mixer" in text and find_legibility_errors(figure) == []


def test_a_model_without_any_attention_has_one_column():
    ax = dl.plot(make_hybrid_sweep(0)).axes[0]
    assert ax.images[0].get_array().tolist() == [[0.9], [None], [-0.5]]


def test_a_task_without_mlps_or_attention_gets_its_sweeps_figure(render_figure):
    heads, residual = make_hybrid_sweep(0).assign(metric="logit_diff", **METADATA), make_long_sweep(5)
    attention = pd.DataFrame(columns=["name", "position", "token", "attention", "low", "high"])
    empty = {"whole_mlp": heads[:0], "mlp": residual[:0], "paths": heads[:0].assign(receiver="")}
    figure = render_figure(
        sweeps.draw_figure, {"heads": heads, "residual": residual, "attention": attention, **empty}
    )
    assert get_figure_text(figure).count("nothing to patch") == 2 and find_legibility_errors(figure) == []


def test_the_footer_explains_a_mixers_name_only_if_there_is_one():
    assert explain_mixer_names(["input", "a9.h6", "m3"]) == []
    assert explain_mixer_names(["m3", "a3"]) == [
        "a3 is the token mixer of layer 3, which has no attention heads"
    ]
