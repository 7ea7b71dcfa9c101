"""How figures are saved. No table or stored result depends on these settings."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from deduction_lab.patching.choices import to_list
from deduction_lab.section import Section


class FigureSettings(Section):
    """Extra file formats, the width in inches, the resolution, and whether a figure has its title and footer."""

    formats: Annotated[list[Literal["pdf", "png", "svg", "tiff", "jpg"]], BeforeValidator(to_list)] = Field(
        default=[]
    )
    width: Annotated[float, Field(ge=3, le=20)] | None = None
    dpi: Annotated[int, Field(ge=72, le=1200)] = 200
    title: bool = True
    footer: bool = True
