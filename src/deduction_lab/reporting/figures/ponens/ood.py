"""Section 5.1: the unseen letter."""

import pandas as pd

from deduction_lab.reporting.figures.layout import ResponsiveFigure, add_panel
from deduction_lab.reporting.figures.ponens.axes import (
    compute_offsets,
    describe_runs,
    draw_unseen_letter_accuracies,
    format_architecture,
)
from deduction_lab.reporting.figures.ponens.shipped_runs import describe_shipped_runs, make_shipped_style
from deduction_lab.reporting.figures.theme import COLUMN_WIDTH, Drawing, Tables
from deduction_lab.reporting.shipped import read_shipped_tables

_SPLIT_LABELS = {"familiar": "validation\nwithout", "validation": "validation\nwith", "test": "test\nwith"}


def draw_figure(tables: Tables) -> Drawing:
    """Return the figure of `tables`, the runs (`main`) and their splits' `sizes`, beside any shipped runs."""
    runs, sizes = tables["main"], tables["sizes"].set_index("split").problems
    first_run = runs.iloc[0]
    figure = ResponsiveFigure(COLUMN_WIDTH)
    ax = add_panel(figure, 1.7)
    accuracies = {
        f"{label} “{first_run.letter}”\n{sizes[split]:,} problems": runs[f"{split}_accuracy"]
        for split, label in _SPLIT_LABELS.items()
    }
    draw_unseen_letter_accuracies(ax, accuracies)
    notes = [
        describe_runs(runs),
        format_architecture(first_run),
        f"tested on {first_run.tested_problems:,} problems",
    ]
    if shipped_tables := read_shipped_tables("ponens_ood"):
        shipped = shipped_tables["main"]
        shipped = shipped.assign(offset=0.3 + compute_offsets(len(shipped), 0.15))
        for recipe, seeds in shipped.groupby("recipe"):
            x = pd.concat(index + seeds.offset for index in range(len(_SPLIT_LABELS)))
            y = pd.concat(seeds[f"{split}_accuracy"] for split in _SPLIT_LABELS)
            ax.plot(x, y, clip_on=False, **make_shipped_style(str(recipe)))
            ax.set_ylim(bottom=min(ax.get_ylim()[0], y.min() - 0.01))
        architectures = " and ".join(shipped.apply(format_architecture, axis=1).unique())
        notes += describe_shipped_runs(shipped)
        notes.append(f"shipped runs have {architectures}, and never saw “{shipped.letter.iloc[0]}”")
    figure.legend()
    figure.suptitle(f"Trained on {sizes['train']:,} problems without the letter “{first_run.letter}”")
    return Drawing(figure, " · ".join(notes))
