from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The modules that targets reach through `Later`.
    from deduction_lab.reporting.figures.syllogism import (
        controls,
        edges,
        fig1,
        fig2,
        fig3,
        fig4,
        fig5,
        fig6,
        fig7,
        fig8,
        fig10,
        fig11,
        models,
        stability,
        subject,
        words,
    )
