"""The style that all figures have in common, and saving a figure to files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import pandas as pd
from cycler import cycler
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from deduction_lab.reporting.figures.layout import FIGURE_WIDTH, ResponsiveFigure, add_panel
from deduction_lab.reporting.figures.settings import FigureSettings
from deduction_lab.reporting.figures.text_layout import lay_out_figure

# A target's tables by panel name; `<target>.csv` is "main".
Tables = Mapping[str, pd.DataFrame]

COLUMN_WIDTH, PAGE_WIDTH = 3.6, 7.4  # Inches.
# seaborn's palette for colour-blind readers. Importing seaborn for it would add a second to every figure's job.
_COLOURS = "#0173b2 #de8f05 #029e73 #d55e00 #cc78bc #ca9161 #fbafe4 #949494 #ece133 #56b4e9"
PALETTE = list(map(to_rgb, _COLOURS.split()))
BLUE, ORANGE, GREEN, RED, PURPLE = PALETTE[:5]
GREY = (0.45, 0.45, 0.45)
DIVERGING, SEQUENTIAL = "RdBu_r", "Blues"
METRIC_LABELS = {
    "logit_diff": "logit difference",
    "prob_diff": "probability difference",
    "log_prob": "log probability",
    "kl": "−KL from the clean run",
    "custom": "metric",
}

_TICK_STYLE = {"major.size": 2.5, "major.width": 0.7, "major.pad": 2, "minor.size": 1.5, "minor.width": 0.5}
STYLE: dict[Any, Any] = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], ".15"),
    "grid.color": ".8",
    "axes.axisbelow": True,
    "lines.linewidth": 1.2,
    "lines.markersize": 4.8,
    "lines.solid_capstyle": "round",
    "patch.linewidth": 0.8,
    "patch.edgecolor": "w",
    "patch.force_edgecolor": True,
    "axes.prop_cycle": cycler(color=PALETTE),
    "font.family": "DejaVu Sans",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "figure.titlesize": 9,
    **dict.fromkeys(["font.size", "axes.labelsize"], 7.5),
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize", "legend.title_fontsize"], 6.5),
    **{f"{axis}tick.{name}": size for axis in "xy" for name, size in _TICK_STYLE.items()},
    "axes.titlesize": 8,
    "axes.titlepad": 4,
    "axes.labelpad": 2.5,
    "axes.linewidth": 0.7,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "text.hinting": "no_hinting",  # So that text is as long in a PNG of any resolution as in the PDF.
    "svg.hashsalt": "deduction-lab",
    "pdf.fonttype": 42,
    "text.parse_math": False,  # A `$` in a user's prompt stays a dollar sign.
}
_DEFAULT_SETTINGS = FigureSettings()
# Dates are omitted, so that the same figure always gives the same bytes.
_SAVEFIG_OPTIONS: dict[str, dict[str, Any]] = {
    ".pdf": {"metadata": {"CreationDate": None}},
    ".svg": {"metadata": {"Date": None}},
    ".tiff": {"pil_kwargs": {"compression": "tiff_lzw"}},
    ".jpg": {"pil_kwargs": {"quality": 95}},
}


def use_style(width: float | None = None) -> None:
    """Apply `STYLE` to the whole process. `width`, if given, is that of each later `ResponsiveFigure`, in inches."""
    mpl.rcParams.update(STYLE)
    FIGURE_WIDTH.set(width)


class Drawing(NamedTuple):
    """A figure and its footer, which names its recipe or model and its number of runs or prompts."""

    figure: Figure
    footer: str


def draw_message(text: str, footer: str) -> Drawing:
    """Return a figure that holds only `text` and `footer`, for a target with no data to draw."""
    figure = ResponsiveFigure(PAGE_WIDTH)
    ax = add_panel(figure, 0.05)
    ax.set(title=text, xticks=[], yticks=[], frame_on=False)
    return Drawing(figure, footer)


def save_figure(
    drawing: Drawing, preset: str, *paths: str | Path, settings: FigureSettings = _DEFAULT_SETTINGS
) -> None:
    """Lay out `drawing` as `settings` say, and write it to each of `paths` in the format of the path's suffix.

    The footer starts with the name of `preset`.
    """
    figure = drawing.figure
    figure.set_figwidth(settings.width or figure.get_figwidth())
    lay_out_figure(figure, settings.title, f"Preset {preset} · {drawing.footer}" if settings.footer else "")
    figure.set_layout_engine("none")  # Laid out once, for every format.
    for path in paths:
        figure.savefig(path, dpi=settings.dpi, **_SAVEFIG_OPTIONS.get(Path(path).suffix, {}))
