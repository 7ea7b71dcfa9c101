# The runs of the fast recipe in docs/beyond.md, on top of the quick preset.
ponens:
  recipes:
    fast: { warmup_steps: 50 }
beyond:
  levels:
    scaled_level3: { seeds: 0 }
    level3: { layers: [4], seeds: 5 }
    level3_shallow: { level: 3, layers: [2, 3], heads: 4, seeds: 1, changes: { stop_above: 0.997, epochs: 0.2 } }
    level4: { layers: [5], seeds: 5 }
    level5: { layers: [6], seeds: 5, changes: { epochs: 0.25 } }
    longer: { seeds: 1, changes: { epochs: 0.1, check_steps: 100 } }
    loose: { seeds: 1, changes: { epochs: 0.2 } }
    rising: { seeds: 1, changes: { epochs: 0.2 } }
    shared: { seeds: 1, changes: { epochs: 0.2 } }
    loose_rising: { seeds: 1, changes: { epochs: 0.2 } }
  unseen_letter: { seeds: 5 }
