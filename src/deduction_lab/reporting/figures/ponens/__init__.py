from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The modules that targets reach through `Later`.
    from deduction_lab.reporting.figures.ponens import (
        construction,
        convergence,
        fig1,
        fig2,
        fig3,
        fig4,
        fig5,
        fig6,
        level3,
        model,
        ood,
        pruning,
        table1,
    )
