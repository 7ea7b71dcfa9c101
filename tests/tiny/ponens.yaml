# A few steps of every modus-ponens experiment. Nothing here is long enough to solve the task.
ponens:
  problems: { train: 1024, validation: 128, test: 128 }
  model: { layers: 2, heads: 2 }
  grid: { layers: [2], heads: [2], seeds: 1 }
  one_layer: { heads: [2], seeds: 1 }
  attention: [{ layers: 2, heads: 2 }]
  ablation: { layers: 2, heads: 2 }
  unseen: { layers: 2, heads: 2, seeds: 1 }
  pruning: { layers: [2], heads: [2], seeds: 1, changes: { prune_share: 0.25, check_steps: 1 } }
  convergence:
    small_set: { seeds: 0 }
    small_set_no_hints: { seeds: 0 }
  level3:
    control: { layers: [2], heads: [2] }
    plain: { layers: [2], heads: [2], changes: { epochs: 0.5 } }
    memorise_control: { seeds: 0 }
    memorise: { seeds: 0 }
  recipes:
    scaled: { width: 12, batch: 64, epochs: 0.5, check_steps: 2 }
    fast: { width: 12, batch: 64, epochs: 0.5, check_steps: 2 }
  fast_adjustments:
    one_layer: { width: 12, batch: 64, epochs: 0.5 }

beyond:
  levels:
    scaled_level3: { seeds: 0 }
    level3: { layers: [2], heads: 2, seeds: 1 }
    level4: { seeds: 0 }
    longer: { seeds: 0 }
    loose_rising: { layers: [2], heads: 2, seeds: 1, changes: { epochs: 0.5, rising_steps: 2 } }
  unseen_letter: { seeds: 1 }
  recipe:
    seeds: 1
    models: [{ level: 2, layers: 2, heads: 2, epochs: 0.5, only: [muon] }]
  probes:
    seeds: 1
    pairs: 8
    problems: 8
    models:
      scaled: { layers: 2, heads: 2 }
      scaled_shallow: null
      scaled_loose: null
      labels_alone: null
      hints: { layers: 2, heads: 2 }
      hints_deeper: { layers: 2, heads: 2 }
