import matplotlib as mpl
import pytest

from deduction_lab.reporting.figures import theme
from deduction_lab.reporting.figures.layout import FIGURE_WIDTH
from deduction_lab.reporting.figures.settings import FigureSettings


@pytest.fixture
def render_figure(tmp_path):
    """A function that draws and saves a figure as a job does, and returns it."""

    def draw_and_save(draw, tables, *formats, **settings):
        figure_settings = FigureSettings(**settings)
        theme.use_style(figure_settings.width)
        drawing = draw(tables)
        theme.save_figure(
            drawing,
            "quick",
            *(tmp_path / f"figure.{extension}" for extension in formats),
            settings=figure_settings,
        )
        return drawing.figure

    with mpl.rc_context():
        yield draw_and_save
    FIGURE_WIDTH.set(None)
