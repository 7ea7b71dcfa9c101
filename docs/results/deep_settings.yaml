# Levels 6 and 7 in docs/beyond.md, on top of the quick preset.
beyond:
  levels:
    scaled_level3: { seeds: 0 }
    level3: { seeds: 0 }
    level4: { seeds: 0 }
    level6: { layers: [7], seeds: 1, changes: { epochs: 0.25 } }
    level7: { layers: [8], seeds: 1, changes: { epochs: 0.25 } }
