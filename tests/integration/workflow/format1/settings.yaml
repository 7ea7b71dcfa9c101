ponens:
  recipe: fast
  problems: { train: 1024, validation: 128, test: 128 }
  grid: { layers: [2], heads: [2], seeds: 1 }
  unseen: { layers: 2, heads: 2, seeds: 1 }
  pruning: { layers: [2], heads: [2], seeds: 1, changes: { prune_share: 0.25, check_steps: 1, batch: 64 } }
  level3:
    plain: { layers: [2], heads: [2], changes: { epochs: 0.5, rising_steps: 3 } }
    control: { seeds: 0 }
    memorise_control: { seeds: 0 }
    memorise: { seeds: 0 }
    hints: { layers: [2], heads: [2], seeds: 1, changes: { rising_steps: 2 } }
  recipes:
    fast: { width: 6, batch: 64, epochs: 0.5, check_steps: 2 }
syllogism:
  model: openai-community/gpt2
  sizes: []
  sweep_prompts: 6
  letter_triples: 1
  random_circuits: 1
circuit_search: { receivers: 1 }
tasks:
  ioi: { prompts: prompts.csv }
