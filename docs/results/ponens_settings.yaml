# The modus-ponens runs behind docs/results.md, docs/beyond.md and docs/scorecard.md: the full preset, cut to what one core can do.
preset: full
ponens:
  evaluated: 5000
  grid: { heads: [1, 2, 4, 6], seeds: 3 }
  one_layer: { heads: [8, 48], seeds: 1 }
  attention: [{ layers: 3, heads: 1, seeds: 10 }, { layers: 2, heads: 6 }]
  ablation: { seeds: 10, grid_problems: 500 }
  pruning:
    layers: [2, 3, 6]
    heads: [1, 4, 6]
    seeds: 1
    changes: { prune_share: 0.02, check_steps: 20, batch: 128 }
  convergence:
    small_set: { seeds: 2, changes: { epochs: 100 } }
    small_set_no_hints: { seeds: 2 }
  level3:
    control: { seeds: 3 }
    plain: { seeds: 1, changes: { epochs: 2.3 } }
    memorise_control: { seeds: 1, changes: { epochs: 60 } }
    memorise: { seeds: 1, changes: { epochs: 120 } }

beyond:
  levels:
    scaled_level3: { changes: { epochs: 0.5 } }
    scaled_level5: { seeds: 0 }
    level3: { layers: [4], seeds: 1, changes: { epochs: 0.6 } }
    level4: { layers: [5], seeds: 1, changes: { epochs: 0.6 } }
    level5: { seeds: 0 }
    level6: { seeds: 0 }
    level7: { seeds: 0 }
    longer: { seeds: 0 }
    loose: { seeds: 0 }
    rising: { seeds: 0 }
    shared: { seeds: 0 }
    loose_rising: { seeds: 0 }
  recipe:
    seeds: 1
    models: [{ level: 2, layers: 3, heads: 4, epochs: 2.3 }]
  probes:
    pairs: 256
    problems: 1000
    models:
      scaled: { seeds: 10 }
      scaled_shallow: { seeds: 3 }
      scaled_loose: { changes: { epochs: 0.5 } }
      labels_alone: null
      hints: null
      hints_deeper: null
