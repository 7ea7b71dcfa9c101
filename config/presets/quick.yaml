# A laptop: every figure, from real models.
ponens:
  evaluated: 5000
  grid: { layers: [2, 3, 6], heads: [1, 4, 6], seeds: 1 }
  one_layer: { heads: [8, 16, 32, 48], seeds: 1, hinted: true }
  ablation: { grid_problems: 500 }
  unseen: { seeds: 1 }
  pruning:
    layers: [2, 3]
    heads: [1, 4, 6]
    seeds: 1
    changes: { prune_share: 0.02, check_steps: 20, batch: 128 }
  convergence:
    small_set: { seeds: 1, changes: { epochs: 100 } }
    small_set_no_hints: { seeds: 0 }
  level3:
    control: { seeds: 1 }
    plain: { seeds: 1, changes: { epochs: 0.1 } }
    memorise_control: { seeds: 1, changes: { epochs: 60 } }
    memorise: { seeds: 1, changes: { epochs: 60 } }
  recipes:
    scaled: { epochs: 0.6 }
    fast: { epochs: 0.6 }
  fast_adjustments:
    one_layer: { epochs: 0.6, decay: true }

beyond:
  levels:
    scaled_level3: { seeds: 1, changes: { epochs: 0.5 } }
    scaled_level4: { seeds: 0 }
    scaled_level5: { seeds: 0 }
    level3: { layers: [4], seeds: 1 }
    level4: { seeds: 0 }
    level5: { seeds: 0 }
    level6: { seeds: 0 }
    level7: { seeds: 0 }
    longer: { seeds: 0 }
    loose: { seeds: 0 }
    rising: { seeds: 0 }
    shared: { seeds: 0 }
    loose_rising: { seeds: 0 }
  unseen_letter: { seeds: 1 }
  recipe:
    seeds: 1
    models: [{ level: 2, layers: 3, heads: 4, epochs: 0.15, only: [correlated_keys, correlated_rule_positions] }]
  probes:
    seeds: 1
    pairs: 256
    problems: 1000
    models:
      scaled_loose: { changes: { epochs: 0.5 } }
      labels_alone: null

syllogism:
  sizes: [openai-community/gpt2, openai-community/gpt2-medium]
  other_models: []
  method: screened
  repeat_method: screened
  edges: ig
  stability: { seeds: 2, mover_deviations: [2, 2.5], sender_shares: [0.1, 0.2] }
  sweep_prompts: 30
  ablation_stride: 4
  random_circuits: 5

circuit_search:
  method: screened
  edges: ig
  random_circuits: 5
