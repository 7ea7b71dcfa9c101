# Every setting, with its default. config/presets/<preset>.yaml overrides this file, your --configfile
# overrides both, and --config overrides all three. Put only the keys that you change in your own file.

preset: quick # quick, full or paper
device: auto # auto uses a GPU if there is one, and always asks for one on a cluster. cpu never does.
precision: auto # auto uses bfloat16 in training and in parts of sweeps, if the hardware has it. float32 never does.
recompute: null # For the target `recompute`: a file of the result to compute again, and compare with the stored one.

figures: # Changing these redraws the figures, and computes nothing again.
  formats: [] # Any of svg, tiff and jpg. A PDF and a PNG are always written.
  width: null # In inches, from 3 to 20; panels are rearranged to fit. null: each figure's own width.
  dpi: 200 # For png, tiff and jpg.
  title: true # false leaves out the heading. Panels keep their letters and titles.
  footer: true # false leaves out the lines that name the preset, the model and the number of runs.

ponens: # Pirozelli and Cozman's study. docs/modus-ponens.md defines its terms.
  recipe: scaled # How models are built and trained: scaled, fast, paper or bert, as defined under `recipes`.
  problems: { train: 900000, validation: 50000, test: 50000 } # Generated for each level, which is a problem's number of steps.
  problem_seed: 0
  own_problems: # Your own CSV or Parquet files of text and label, in place of generated splits.
    level2: { train: null, validation: null, test: null }
    level3: { train: null, validation: null, test: null }
  evaluated: all # How many problems of a split an accuracy is measured on: all, or a number.
  checkpoint_seconds: 60 # Training saves its state at the first validation check after this time.

  model: { layers: 3, heads: 4, level: 2, seed: 0, changes: {} } # What the target `ponens_model` trains.
  grid: { layers: [2, 3, 4, 5, 6], heads: [1, 2, 3, 4, 5, 6], seeds: 10 } # Figure 3 trains every combination.
  one_layer: # Figure 2.
    heads: [1, 2, 4, 8, 12, 16, 24, 32, 48]
    seeds: 10
    hinted: false # If true, these models use `fast` in place of `scaled`, and so give no verdict.
  # The models of `attention` and `ablation` have as many seeds as the grid, unless you give one its own `seeds`.
  attention: [{ layers: 3, heads: 1 }, { layers: 2, heads: 6 }] # Figure 4 and Section 7.
  # Table 1's model. The grid's other models are ablated too, each on `grid_problems` test problems.
  ablation: { layers: 3, heads: 4, grid_problems: 10000 }
  unseen: { letter: p, layers: 3, heads: 4, seeds: 5 } # Section 5.1: this letter is left out of training.
  pruning: # Appendix D.
    layers: [2, 3, 4, 5, 6]
    heads: [1, 2, 3, 4, 5, 6]
    seeds: 5
    from_trained: true # If true, the grid's trained models are pruned. If false, pruning starts with training.
    changes: { prune_share: 0.005, check_steps: 40, warmup_steps: 20, epochs: 100 }

  # The priority list of `deduction-lab-paper-runs`, which trains seeds 0 to `seeds` − 1 of each entry in turn.
  paper_runs:
    - { recipe: bert, layers: 6, heads: 2 } # The paper's fastest run.
    - { recipe: bert, layers: 3, heads: 4 } # Table 1.
    - { recipe: paper, layers: 3, heads: 4 }
    - { recipe: bert, layers: 1, heads: 48 } # Figure 2.
    - { recipe: bert, layers: 3, heads: 4, unseen: true } # Section 5.1.
    - { recipe: bert, layers: 3, heads: 1 } # Section 7.
    - { recipe: bert, layers: 2, heads: 6 }
    - { recipe: bert, layers: 3, heads: 4, seeds: 10 }
    - { recipe: bert, layers: 3, heads: 4, seeds: 5, unseen: true }
    - { recipe: bert, layers: 6, heads: 2, seeds: 10 }
    - { recipe: bert, layers: 1, heads: 48, seeds: 10 }

  # Each entry of `convergence` and `level3` is a grid of runs, with `changes` to the recipe.
  # You can add your own, and `seeds: 0` switches one off.
  convergence: # Runs on small training sets, whose curves join the grid's in Figures 7 to 11.
    small_set:
      layers: [3]
      heads: [4]
      seeds: 10
      changes: { problems: 1500, epochs: 150 }
    small_set_no_hints:
      layers: [3]
      heads: [4]
      seeds: 10
      changes: { problems: 8000, epochs: 100, hints: false }
  level3: # Section 5.2. An entry may also list `learning_rates` and `optimisers`, and name another `level`.
    control: { level: 2, layers: [4], heads: [4], seeds: 5 }
    plain:
      layers: [4]
      heads: [4]
      seeds: 5
      changes: { hints: false, epochs: 3, check_steps: 100 }
    memorise_control:
      level: 2
      layers: [4]
      heads: [4]
      seeds: 5
      changes: { hints: false, problems: 2000, epochs: 500 }
    memorise: # The learning rate decays, since at a constant one training accuracy stays just under 99%.
      layers: [4]
      heads: [4]
      seeds: 5
      changes: { hints: false, problems: 2000, epochs: 500, decay: true }
    hints:
      layers: [4]
      heads: [4]
      seeds: 0
      changes: { hints: true, stop_above: 0.997 }

  recipes:
    scaled: # Small models that learn from the paper's problems and labels alone.
      width: 96 # The size of the residual stream. A head's size is width // heads.
      feedforward: 2 # The feed-forward network's hidden size, as a multiple of the width.
      norm: post # Where layer norm goes: post (after each sublayer, as in BERT), pre (before it) or none.
      activation: relu # Of the feed-forward network: relu or gelu.
      token_type_embedding: false # If true, one learned vector is added to every token's embedding, as in BERT.
      frozen_start_embedding: false # If true, the start token's letter embedding is zero, and is not trained.
      readout_width: 0 # If above 0, the readout is two linear maps without biases, with this size between them.
      dropout: 0
      shared_layers: false # If true, all layers have the same weights.
      # fan_in gives matrices a variance of 1 / their inputs, and embeddings a standard deviation of 0.3.
      # bert gives all of them a standard deviation of 0.02.
      initialisation: fan_in
      residual_scale: 1 # Initial scale of the matrices that write to the residual stream.
      query_scale: 1.5 # Initial scale of the query weights.
      key_scale: 1.5 # Initial scale of the key weights.
      last_query_scale: 0 # A further factor for the last layer's queries. At 0, its attention starts out even.
      key_correlation: 1 # Initial correlation of key with query weights. At 1, tokens attend to similar ones.
      rule_correlation: 0.8 # Initial correlation of the embeddings of a rule's two positions.
      divided_embeddings: true # Letters and positions start in separate dimensions; a head reads one or the other.
      orthogonal_embeddings: true # Letters' embeddings start orthogonal, and so do those of different rules' positions.
      position_scale: 3 # Initial scale of position embeddings, and of the queries of the heads that read letters.
      optimiser: muon # muon, adam, adamw or sgd. Muon trains the layers' matrices, and leaves the rest to Adam.
      learning_rate: 1.5e-3
      adam_share: 0.2 # With muon, Adam's learning rate is this share of `learning_rate`.
      beta2: 0.99 # Adam's decay rate for its mean squared gradient.
      batch: 256
      warmup_steps: 1 # Steps until the learning rate is at its full value, or `epoch`. 1 means no warm-up.
      decay: false # Whether the learning rate falls linearly to zero at the last epoch.
      hints: false # If true, a second loss asks how many steps from the initial fact each letter lies.
      hints_from_start: false # If true, that loss reads the start token's output, not the last layer's input.
      hint_weight: 1 # The weight of that loss, where the loss on the labels has weight 1.
      loose: 0 # Share of training problems whose chain of rules is cut at random places, not at the paper's two.
      resampled_letters: false # If true, draw the letters' embeddings afresh at every step.
      rising_steps: 0 # If above 0, training starts at level 1 and moves up a level after this many steps.
      problems: all # How many of the training problems to use: all, or a number.
      epochs: 3 # The most epochs that a run may take.
      check_steps: 25 # Steps between checks of validation accuracy, or `epoch`.
      probe: 500 # Validation problems at a check. A result near 99% or above is confirmed on all `evaluated` ones.
      stop_above: 0.99 # Validation accuracy that ends the run. A run counts as solved above 0.99, whatever this is.
      prune_share: 0 # Share of the layers' original number of weights that is removed after each check.
    fast: # Small models that also learn from hints, mostly for `beyond`. The keys are explained under `scaled`.
      width: 60
      feedforward: 2
      norm: pre
      dropout: 0
      shared_layers: false
      initialisation: fan_in
      residual_scale: 0.3
      query_scale: 1
      key_scale: 1
      last_query_scale: 1
      key_correlation: 0.9
      rule_correlation: 0.8
      divided_embeddings: true
      orthogonal_embeddings: false
      position_scale: 1
      optimiser: muon
      learning_rate: 2.0e-3
      adam_share: 1
      beta2: 0.99
      batch: 128
      warmup_steps: 1
      decay: false
      hints: true
      hints_from_start: false
      hint_weight: 1
      loose: 0
      resampled_letters: false
      rising_steps: 0
      problems: all
      epochs: 2
      check_steps: 40
      probe: 500
      stop_above: 0.99
      prune_share: 0
    paper: &paper # The model and training that the paper's text describes.
      width: 768
      feedforward: 4
      norm: post
      dropout: 0.1
      shared_layers: false
      initialisation: bert
      residual_scale: 1
      query_scale: 1
      key_scale: 1
      last_query_scale: 1
      key_correlation: 0
      rule_correlation: 0
      divided_embeddings: false
      orthogonal_embeddings: false
      position_scale: 1
      optimiser: adam
      learning_rate: 1.0e-5
      adam_share: 1
      beta2: 0.999
      batch: 2048
      warmup_steps: epoch
      decay: true
      hints: false
      hints_from_start: false
      hint_weight: 1
      loose: 0
      resampled_letters: false
      rising_steps: 0
      problems: all
      epochs: 1000
      check_steps: epoch
      probe: all
      stop_above: 0.99
      prune_share: 0
    bert: # The model and training of the authors' code, which differs from their text in these five values.
      <<: *paper
      activation: gelu
      token_type_embedding: true
      frozen_start_embedding: true
      readout_width: 15
      decay: false
  fast_adjustments: # Changes to the fast recipe for the smallest models. If two apply, the later one wins.
    one_head: { query_scale: 0.5 }
    two_layers: { feedforward: 4, hints_from_start: true }
    one_layer:
      width: 192
      feedforward: 4
      batch: 1024
      learning_rate: 3.0e-3
      warmup_steps: 50
      query_scale: 2
      rule_correlation: 0
      hint_weight: 15
      divided_embeddings: false
      probe: 2000
      epochs: 10

# Experiments that the first paper did not run; see docs/beyond.md. Whatever the preset, a model here uses the
# `fast` recipe unless it names another. Its `changes` are changes to that recipe.
beyond:
  levels: # Attempts at problems of three or more steps. `seeds: 0` switches one off.
    scaled_level3: { recipe: scaled, level: 3, layers: [4], heads: 4, seeds: 5, changes: { loose: 0.75 } }
    scaled_level4: &climbing
      recipe: scaled
      level: 4
      layers: [5]
      heads: 4
      seeds: 5
      changes: &climbing_changes { loose: 0.9, rising_steps: 600, check_steps: 100 }
    scaled_level5: { <<: *climbing, level: 5, layers: [6], changes: { <<: *climbing_changes, epochs: 6 } }
    level3: { level: 3, layers: [2, 3, 4], heads: 4, seeds: 5, changes: { stop_above: 0.997 } }
    level4: { level: 4, layers: [3, 4, 5], heads: 4, seeds: 5, changes: { stop_above: 0.997 } }
    level5: { level: 5, layers: [4, 5, 6], heads: 4, seeds: 5, changes: { stop_above: 0.997, rising_steps: 160 } }
    level6: { level: 6, layers: [5, 6, 7], heads: 4, seeds: 5, changes: { stop_above: 0.997, rising_steps: 160 } }
    level7: { level: 7, layers: [6, 7, 8], heads: 4, seeds: 5, changes: { stop_above: 0.997, rising_steps: 160 } }
    longer: { level: 3, layers: [4], heads: 4, seeds: 5, changes: { hints: false, epochs: 10, check_steps: 400 } }
    loose: { level: 3, layers: [4], heads: 4, seeds: 5, changes: { hints: false, loose: 0.5 } }
    rising: { level: 3, layers: [4], heads: 4, seeds: 5, changes: { hints: false, rising_steps: 600 } }
    shared: { level: 3, layers: [4], heads: 4, seeds: 5, changes: { hints: false, shared_layers: true } }
    loose_rising:
      { level: 3, layers: [4], heads: 4, seeds: 5, changes: { hints: false, loose: 0.5, rising_steps: 600 } }
  unseen_letter: # Trains the model of `ponens.unseen` by the fast recipe, with and without these changes.
    seeds: 5
    changes: { resampled_letters: true, epochs: 0.2, decay: true, stop_above: 1 }
  recipe: # Trains by the scaled recipe, with each of its parts taken away in turn.
    seeds: 5
    # A run that has not passed 99% after `epochs` counts as unsolved. A model may have its own `seeds`,
    # and a list `only` of the parts to take away.
    models: [{ level: 2, layers: 3, heads: 4, epochs: 3 }]
    without: # Each part, and the change that takes it away. null skips a part.
      correlated_keys: { key_correlation: 0 }
      large_queries_and_keys: { query_scale: 1, key_scale: 1 }
      zero_last_queries: { last_query_scale: 1 }
      correlated_rule_positions: { rule_correlation: 0 }
      divided_embeddings: { divided_embeddings: false }
      orthogonal_embeddings: { orthogonal_embeddings: false }
      large_positions: { position_scale: 1 }
      large_weights: { initialisation: bert }
      muon: { optimiser: adam, learning_rate: 3.0e-4 }
      no_dropout: { dropout: 0.1 }
      all_initial_structure:
        key_correlation: 0
        query_scale: 1
        key_scale: 1
        last_query_scale: 1
        rule_correlation: 0
        divided_embeddings: false
        orthogonal_embeddings: false
        position_scale: 1
  probes: # The models that beyond_mechanism and beyond_shortcuts examine, besides the network of Appendix E.
    seeds: 5
    pairs: 1000 # Pairs of a True and a False problem that beyond_mechanism patches, for each kind of pair.
    problems: 2000 # Problems that beyond_shortcuts tests, for each way to cut the chain of rules.
    models: # null leaves one out. Each may have its own `seeds`.
      scaled: { recipe: scaled, level: 2, layers: 3, heads: 4 }
      scaled_shallow: { recipe: scaled, level: 2, layers: 2, heads: 6 }
      scaled_loose: { recipe: scaled, level: 3, layers: 4, heads: 4, changes: { loose: 0.75 } }
      labels_alone: { level: 2, layers: 3, heads: 4, changes: { hints: false, loose: 0.5 } }
      hints: { level: 2, layers: 3, heads: 4 }
      hints_deeper: { level: 3, layers: 4, heads: 4, changes: { stop_above: 0.997 } }

syllogism: # Kim, Valentino and Freitas's study. docs/syllogisms.md defines its terms.
  model: openai-community/gpt2-medium # Hub name or local directory of the model to analyse.
  sizes: # Compared in Figures 3 and 11.
    - openai-community/gpt2
    - openai-community/gpt2-medium
    - openai-community/gpt2-large
    - openai-community/gpt2-xl
  other_models: # The target `syllogism_models` compares these with `sizes`.
    - EleutherAI/pythia-160m
    - EleutherAI/pythia-410m
    - HuggingFaceTB/SmolLM2-135M
    - HuggingFaceTB/SmolLM2-360M
  revisions: {} # Maps a model's name to its hub revision. Any other model gets the newest at its first run.
  start_token: null # Whether prompts begin with a start token. With null, they do if the tokenizer adds one.
  dtype: float32 # The type of the weights. bfloat16 halves their memory, and makes scores less exact.
  method: exact # exact computes every patch. screened estimates them, and computes only the largest.
  repeat_method: exact # The same choice, for the sweeps that are repeated on words, other models and other letters.
  edges: learned # How `syllogism_edges` ranks edges: gradient, ig or learned (see docs/edges.md). learned also tries ig.
  sweep_prompts: 90 # Sweeps and ablations use this many of the prompts. Accuracies use all of them.
  seed: 0 # For drawing letters, replacement terms and random circuits.
  letter_triples: 15 # Each is used in all six orders. The same number of other triples is kept for judging circuits.
  terms: # Files with the columns subject, middle and predicate.
    symbolic: null # null draws letters at random. If you name a file, its second half is kept for judging.
    consistent: data/terms/belief_consistent.csv
    inconsistent: data/terms/belief_inconsistent.csv
  word_set: consistent # The words of Figures 7 to 9, which the paper calls "non-symbolic": consistent or inconsistent.
  schemes: all # The forms of syllogism to test: all, or a list such as [AAA-1, IAI-4].
  ablation_stride: 1 # Figures 5b, 6 and 10 ablate so many heads at a time. No verdict depends on this.
  circuits: # For each model, circuits to judge beside the one found. Figure 10 and Table 2 are about the first.
    openai-community/gpt2-medium: # Figures ablate the heads in this order, and restore them in reverse.
      paper: ["23.10", "19.1", "18.12", "17.2", "15.14", "14.14", "11.10", "7.2", "6.15", "6.1", "5.8"]
      paper_14:
        ["23.10", "19.1", "18.12", "17.2", "15.14", "14.14", "12.1", "11.10", "11.1", "9.9",
         "7.2", "6.15", "6.1", "5.8"]
  parts: # For each model, smaller sets of heads that `syllogism_controls` puts to the same tests.
    openai-community/gpt2-medium:
      paper_movers: ["23.10", "19.1", "18.12", "17.2", "15.14", "14.14"]
      paper_suppression: ["11.10", "7.2", "6.15", "6.1", "5.8"]
      two_copy_heads: ["15.14", "14.14"]
  random_circuits: 20 # How many random circuits of its size each circuit is compared with, on the scheme AAA-1.
  stability: # The circuit is found again with `seeds` draws of letters, and at each pair of these thresholds.
    seeds: 8
    mover_deviations: [1.5, 2, 2.5, 3] # Standard deviations above the mean score for a mover head. The paper uses 2.
    sender_shares: [0.05, 0.1, 0.2] # Least effect of a sender, as a share of the strongest one's. We use 0.1.
  generics: # For the optional target `syllogism_generics`.
    file: null # Your GenericsKB-Best.tsv.
    judge: HuggingFaceTB/SmolLM2-360M-Instruct # A causal language model that says whether each premise is true.
    candidates: 2000 # The most triples that it is asked about.
    audit: null # A table of triples known to be true, to measure the judge against.

circuit_search: # How `tasks` finds and judges a circuit; see docs/own-model.md.
  method: exact # exact computes every patch. screened estimates them, and computes only the largest.
  edges: learned # How edges are ranked: gradient, ig or learned. null skips the circuit of edges.
  held_out: 0.5 # The share of prompts kept back to judge the circuit.
  receivers: 3 # Paths are patched into this many of the highest-scoring heads.
  max_heads: 24 # The most heads in a circuit; MLPs do not count.
  random_circuits: 20 # How many random circuits each circuit is compared with.
  seed: 0

tasks: # By name; docs/own-model.md lists a task's settings. null switches a task off.
  ioi: # Indirect-object identification.
    model: openai-community/gpt2
    prompts: data/tasks/ioi.csv
    positions: [io, s1, s2] # Columns that hold the indirect object, and the subject's two mentions.
  greater_than:
    model: openai-community/gpt2
    prompts: data/tasks/greater_than.csv
    positions: [year]
    metric: prob_diff
