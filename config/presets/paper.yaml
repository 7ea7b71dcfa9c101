# A GPU cluster: the papers' whole grids, with the first paper's own recipe.
ponens:
  recipe: paper
  checkpoint_seconds: 300
  ablation: { grid_problems: all }
  pruning:
    from_trained: false
    changes: { prune_share: 0.001, check_steps: epoch, warmup_steps: epoch, epochs: 1000 }
  convergence: # The paper picks its curves from the grid.
    small_set: { seeds: 0 }
    small_set_no_hints: { seeds: 0 }
  level3:
    control: { layers: [3], seeds: 1 }
    plain: # The paper does not list the values that it tried.
      layers: [3, 6]
      heads: [4, 6]
      learning_rates: [1.0e-5, 1.0e-4]
      optimisers: [adam, adamw]
      seeds: 1
      changes: { epochs: 10000, check_steps: epoch }
    memorise: { seeds: 0 }
    memorise_control: { seeds: 0 }
