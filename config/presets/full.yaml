# One GPU, or a CPU overnight: the papers' whole grids, with the scaled recipe.
