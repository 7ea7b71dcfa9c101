"""Find illegible text in a figure, by recording what matplotlib draws."""

from itertools import combinations
from unittest.mock import patch

from matplotlib.text import Text


def get_drawn_texts(figure):
    """Return each text that `figure` draws, with its box in pixels. Ticks outside their axes are not drawn."""
    recorded, original_draw = [], Text.draw

    def record_and_draw(text, renderer):
        if text.get_visible() and text.get_text().strip():
            recorded.append((text, Text.get_window_extent(text, renderer)))
        original_draw(text, renderer)

    with patch.object(Text, "draw", record_and_draw):
        figure.draw_without_rendering()
    return list(dict(recorded).items())


def find_legibility_errors(figure):
    """Return a message for each text of `figure` that is too small, is cut off or overlaps another."""
    texts, page = get_drawn_texts(figure), figure.bbox.padded(1)
    errors = [f"small: {text.get_text()}" for text, _ in texts if text.get_fontsize() < 5]
    errors += [
        f"cut off: {text.get_text()}"
        for text, box in texts
        if not (page.contains(*box.min) and page.contains(*box.max))
    ]
    # A text's box includes padding around its glyphs.
    inner = [(text.get_text(), box.padded(-0.6 * figure.dpi / 72).extents) for text, box in texts]
    return errors + [
        f"overlap: {first} | {second}"
        for (first, a), (second, b) in combinations(inner, 2)
        if a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
    ]


def get_figure_text(figure):
    """Return all the text that `figure` draws, as one line."""
    return " ".join(text.get_text().replace("\n", " ") for text, _ in get_drawn_texts(figure))
