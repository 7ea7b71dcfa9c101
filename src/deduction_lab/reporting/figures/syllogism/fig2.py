"""Figure 2: the method, on one prompt."""

from deduction_lab.patching.nodes import format_node_label
from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panels, is_narrow
from deduction_lab.reporting.figures.syllogism.labels import PROMPT_TEMPLATE, format_footer
from deduction_lab.reporting.figures.theme import BLUE, GREEN, GREY, ORANGE, PAGE_WIDTH, RED, Drawing, Tables


def draw_figure(tables: Tables) -> Drawing:
    """Return Figure 2 from `tables`: one prompt's clean, corrupt and patched runs (`main`), and the OV `lens`."""
    example = tables["main"].iloc[0]
    head, middle = format_node_label(example["name"]), example["wrong_answer"]
    clean, corrupt, patched = (example[f"{run}_logit_diff"] for run in ("clean", "corrupt", "patched"))
    figure = ResponsiveFigure(PAGE_WIDTH)
    runs_ax, lens_ax = add_panels(figure, [1.7, 0.9], column_count=1)
    separator = "\n" if is_narrow(figure) else " "

    labels = [
        f"b  Clean run:{separator}“{example['clean']} …”",
        f"c  Corrupt run, with a new second middle term:{separator}“{example['corrupt']} …”",
        f"d  Patched run: the corrupt prompt,{separator}with head {head}'s output from the clean run",
    ]
    bars = runs_ax.barh(range(3), [clean, corrupt, patched], 0.3, color=[BLUE, ORANGE, GREEN])
    for index, label in enumerate(labels):
        runs_ax.text(
            0,
            index - 0.2,
            label,
            size=6.5,
            bbox={"color": "white", "pad": 0},
            transform=runs_ax.get_yaxis_transform(),
            va="bottom",
            in_layout=False,
        )
    runs_ax.bar_label(bars, fmt="%+.2f", padding=3)
    runs_ax.axvline(0, color="black", linewidth=0.6)
    runs_ax.use_sticky_edges = False
    runs_ax.margins(x=0.25)
    runs_ax.set(ylim=(2.3, -0.75), yticks=[])
    runs_ax.spines["left"].set_visible(False)
    runs_ax.set_xlabel(
        f"logit({example['answer']}) − logit({middle}) at the last token\n"
        f"score = (patched − corrupt) / (clean − corrupt){separator}= "
        f"{patched - corrupt:.2f} / {clean - corrupt:.2f} = {example['score']:.2f}"
    )
    runs_ax.set_title(
        f"a  The syllogism: “{PROMPT_TEMPLATE}” should continue with [p], here {example['answer']}"
    )

    letter = middle if middle in set(tables["lens"]["attended"]) else "B"
    lens_row = tables["lens"].query("attended == @letter")
    lens_ax.bar(
        lens_row["output"],
        lens_row["logit"],
        color=[RED if output == letter else GREY for output in lens_row["output"]],
    )
    lens_ax.axhline(0, color="black", linewidth=0.6)
    lens_ax.set(xlabel="output letter", ylabel="logit")
    lens_ax.set_title(f"e  OV lens: what head {head} writes when it attends to “{letter}” (highlighted)")
    figure.suptitle("The method, on one prompt")
    notes = [
        "the set's first prompt; other figures average over many",
        "the OV lens passes a letter through the head's value and output weights, and reads the result as logits",
    ]
    return Drawing(figure, format_footer(tables["main"].assign(prompts=1), *notes))
