# On top of ponens_settings.yaml: every number of heads, for the Figure 3 of docs/results.md.
ponens:
  grid: { heads: [1, 2, 3, 4, 5, 6] }
