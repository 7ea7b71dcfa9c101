from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The modules that targets reach through `Later`.
    from deduction_lab.reporting.figures.tasks import circuit, edges, models, sweeps
