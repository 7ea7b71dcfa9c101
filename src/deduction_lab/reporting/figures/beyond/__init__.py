from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The modules that targets reach through `Later`.
    from deduction_lab.reporting.figures.beyond import levels, mechanism, recipe, shortcuts, unseen_letter
