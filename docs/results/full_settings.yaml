# The syllogism runs behind docs/results.md and docs/scorecard.md: the full preset, less what two cores cannot do.
preset: full
syllogism:
  sizes: [openai-community/gpt2, openai-community/gpt2-medium]
  other_models:
    - openai-community/gpt2-large
    - EleutherAI/pythia-160m
    - EleutherAI/pythia-410m
    - HuggingFaceTB/SmolLM2-135M
    - HuggingFaceTB/SmolLM2-360M
  repeat_method: screened
  stability: { seeds: 5 }
