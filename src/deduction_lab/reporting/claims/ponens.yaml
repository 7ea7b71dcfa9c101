# Pirozelli and Cozman. claim.py says what the fields mean.

- claim: Every letter is equally common at every position of a problem (largest departure from 1/26, in standard errors)
  place: Figure 5
  basis: arithmetic
  # The 5% limit of the largest of 14 × 26 normal deviates.
  paper: 3.8
  test: below
  table: ponens_fig5
  value: abs(share - 1 / 26) / sqrt(25 / 26 / 26 / problems)
  reduce: max
- claim: No letter is correlated with the label, True or False (largest correlation, in standard errors)
  place: Figure 6
  basis: arithmetic
  # The same, of 26.
  paper: 3.1
  test: below
  table: ponens_fig6
  where: first == 'label' and second != 'label'
  value: abs(correlation) * sqrt(problems)
  reduce: max
- &split
  claim: Of 900,000 training problems, 588,000 do not contain the letter p
  differs_reason: the problems are drawn at random, so this count varies with the seed of the data
  place: Section 5.1
  basis: arithmetic
  paper: 588000
  table: ponens_ood_sizes
  has_figure: false
  where: split == 'train'
  value: problems
  sampling: { n: 1, sd: 452, count_column: rows } # Binomial, with 9 letters of 26 in a problem.
  applies_to: { problems: 900000/50000/50000 }
- <<: *split
  claim: Of 50,000 test problems, 17,000 contain the letter p
  paper: 17000
  where: split == 'test'
  sampling: { n: 1, sd: 308, count_column: rows } # Binomial, and rounding to a thousand.

- claim: A one-layer network whose weights are set by formula solves two-step problems, by detecting rules and adding up the matches (test accuracy)
  place: Appendix E
  basis: arithmetic
  paper: 1
  table: ponens_construction
  value: test_accuracy
- &count
  claim: A network with one attention head for every possible rule and fact needs 702 heads
  place: Section 6
  basis: arithmetic
  paper: 702
  table: ponens_construction_counts
  has_figure: false
  where: quantity == 'heads'
  value: count
- { <<: *count, claim: "Number of two-step chains that a network would have to list, reasoning both forward and backward", place: Equation 2, paper: 21936200, where: "quantity == 'level-2 chains, both directions'" }
- { <<: *count, claim: "Number of two-step chains that a network would have to list, reasoning in one direction", place: Equation 3, paper: 422500, where: "quantity == 'level-2 chains, one direction'" }
- { <<: *count, claim: "Number of three-step chains that a network would have to list, reasoning in one direction", paper: 274202500, where: "quantity == 'level-3 chains, one direction'" }
- &printed
  claim: Number of different two-step problems, by the paper's Equation 1
  differs_reason: the printed number counts only the choices of nine letters, which is one factor of the equation
  place: Section 3.1
  basis: arithmetic
  paper: 1.13e+12
  rounding: 5.0e+9
  table: ponens_fig1_arithmetic
  has_figure: false
  where: quantity == 'problems'
  value: value
- { <<: *printed, claim: "Number of letters in a two-step problem that both end one rule and begin another", differs_reason: "the paper's formula is 2(I+1) for I steps, but counting the letters gives 3(I−1)", paper: 6, rounding: 0, where: quantity == 'letters both antecedent and consequent' }
- { <<: *printed, claim: "Number of training steps in one pass over 900,000 problems, in batches of 2,048", differs_reason: "the printed number does not follow from dividing 900,000 by 2,048", place: Appendix D, paper: 49, rounding: 0, where: quantity == 'steps an epoch' }
- { <<: *printed, claim: "Share of its 14,813,199 weights that the smallest pruned network keeps, with 607,342", differs_reason: "the printed share does not follow from dividing the two counts", place: Appendix D, paper: 0.049, rounding: 0.0005, where: quantity == 'share of weights in the smallest network' }
- claim: Without position embeddings, accuracy falls to chance (as it must, since True and False problems hold the same counts of letters)
  place: Appendix F
  basis: arithmetic
  paper: 0.6
  test: below
  table: ponens_table1_findings
  where: finding == 'accuracy without positions'
  value: value

# The findings. "Chance" is below 60%, and "still works" is above 90%.
- claim: A one-layer model with 48 heads passes 99% accuracy (best validation accuracy)
  place: Figure 2
  basis: trained
  paper: 0.99
  test: above
  table: ponens_fig2
  where: heads == 48
  value: best_validation_accuracy
  kind: convergence
- &estimate
  claim: One-layer models improve with more heads (accuracy with the most heads minus accuracy with the fewest)
  place: Figure 2
  central: more attention heads help a model with one layer
  basis: trained
  paper: 0
  test: above
  kind: direction
  table: ponens_fig2_findings
  runs: { table: ponens_fig2 }
  where: best_accuracy > 0.6
  value: value
  interval: true
  missing_reason: no one-layer model did better than chance, or all of them had the same number of heads
- claim: Nearly all models with 2 to 6 layers pass 99% validation accuracy (share of runs)
  place: Section 4
  basis: trained
  paper: 0.9738
  table: ponens_fig3
  value: solved
  sampling: { n: 300, count_column: rows }
  kind: convergence
  run_requirements: { layers.nunique() >= 5: &all_depths it takes runs of every depth that the claim names }
- claim: Every model with more than two layers passes 99% validation accuracy (share of runs)
  place: Footnote 4
  basis: trained
  paper: 1
  table: ponens_fig3
  where: layers > 2
  value: solved
  kind: convergence
  run_requirements: { layers.nunique() >= 4: *all_depths }
- &speed
  <<: *estimate
  claim: Deeper models learn from fewer examples (log₂ of the examples needed with the most layers divided by those needed with the fewest)
  place: Figure 3
  central: deeper models learn the task faster
  test: below
  table: ponens_fig3_findings
  runs: { table: ponens_fig3 }
  run_requirements:
    heads.groupby(layers).nunique().min() == heads.nunique(): the depths were not trained with the same numbers of heads
  where: finding == 'doublings of examples, most layers minus fewest'
  missing_reason: this run did not train the depths or numbers of heads that the claim compares
- <<: *speed
  claim: Models of two to four layers learn from fewer examples if they have more heads (log₂ of the examples needed with the most heads divided by those needed with the fewest)
  central: ""
  where: finding == 'doublings of examples up to four layers, most heads minus fewest'
- <<: *speed
  claim: A sixth layer speeds up learning less than earlier layers do (mean training examples saved by each layer up to the fifth, minus those saved by the sixth)
  place: Section 4
  central: ""
  test: above
  where: finding == 'examples saved by a layer up to the fifth, minus by the sixth'
- &finding
  claim: Most runs that learn the task do so by grokking, a sudden late rise in validation accuracy (share of such runs)
  place: Appendix C
  basis: trained
  paper: 0.5
  test: above
  kind: direction
  table: ponens_fig7_findings
  runs: { table: ponens_fig7, where: arm == 'grid' }
  value: value
  interval: true
- claim: No model solves problems that contain a letter it never saw in training (best validation accuracy)
  place: Section 5.1
  central: models fail on a letter that they never saw in training
  basis: trained
  paper: 0.99
  test: below
  kind: initialization
  table: ponens_ood
  where: &table1_model layers == 3 and heads == 4
  value: best_validation_accuracy
  reduce: max
  search_requirements:
    familiar_accuracy > 0.99: no model solved even the problems that contain only familiar letters
    seed >= 4: there are fewer seeds than the paper's five
- claim: No model generalises at level 3, where a problem takes three steps of inference (best validation accuracy)
  place: Section 5.2
  central: models fail on problems that take three steps of inference
  basis: trained
  paper: 0.99
  test: below
  kind: convergence
  table: ponens_level3
  where: level == 3
  value: best_validation_accuracy
  reduce: max
  search_requirements:
    level == 2 and solved: the same model also failed on two-step problems, so its failure on three steps shows nothing
    level == 3 and examples_trained >= 900000000: no model was trained for the 1,000 epochs that the paper allows even on two-step problems
- claim: Models that fit their training set of three-step problems stay at chance on new ones (best validation accuracy)
  place: Section 5.2
  basis: trained
  paper: 0.6
  test: below
  kind: convergence
  table: ponens_level3
  where: level == 3 and train_accuracy > 0.99
  value: best_validation_accuracy
  reduce: max
  search_requirements:
    level == 2 and solved and train_problems <= train_problems.where(level == 3).min(): no model generalised from so small a training set on two-step problems either
  missing_reason: no model fitted its training set of three-step problems

# Section 7 and Table 1 describe single models, so we ask whether any seed is like them.
- &some_seed
  claim: In some model with 3 layers and 1 head, the first layer always attends to the rule at one fixed position (the start token's mean attention to that rule)
  place: Section 7
  basis: trained
  paper: 0.5
  test: above
  kind: initialization
  table: ponens_fig4_seeds
  where: layers == 3 and heads == 1 and solved
  value: anchor_attention
  reduce: max
  search_requirements:
    layers == 3 and heads == 1 and seed >= 9: &ten there are fewer seeds than the paper's ten
- <<: *some_seed
  claim: In some model with 3 layers and 1 head, later layers move along the chain of rules as the paper's Cases 1 to 6 describe (share of the described steps that are taken)
  central: attention heads match single rules, in the patterns that its attention maps show
  value: cases_followed
- &shallow_seed
  <<: *some_seed
  claim: In some model with 2 layers and 6 heads, a first-layer head always attends to the rule at one fixed position (the start token's mean attention to that rule)
  where: layers == 2 and heads == 6 and solved
  search_requirements:
    layers == 2 and heads == 6 and seed >= 9: *ten
- <<: *shallow_seed
  claim: In some model with 2 layers and 6 heads, second-layer heads move along the chain of rules as the paper's Cases 1 to 4 describe (share of the described steps that are taken)
  value: cases_followed

- claim: Pruned models still solve the task with 4.4% of their weights (mean share of weights left)
  place: Appendix D
  basis: trained
  paper: 0.044
  table: ponens_pruning
  where: active_share > 0
  value: active_share
  sampling: { n: 150, sd: 0.0096, count_column: rows }
  kind: size
- &slope
  <<: *finding
  claim: Pruned models with more layers need more weights to solve the task (regression coefficient of layers)
  place: Equation 5
  paper: 0
  table: ponens_pruning_regression
  runs: { table: ponens_pruning }
  where: term == 'layers'
  value: estimate
- { <<: *slope, claim: "Pruned models with more heads need fewer weights to solve the task (regression coefficient of heads)", test: below, where: term == 'heads' }
- { <<: *slope, claim: "In pruned models, each added layer needs more weights when there are more heads (regression coefficient of layers × heads)", where: term == 'layers x heads' }

- &table1
  claim: Some model with 3 layers and 4 heads has Table 1's accuracies when its components are removed (mean absolute difference for our closest seed, leaving out the rows for single heads)
  place: Table 1
  basis: trained
  paper: 0.05
  test: below
  table: ponens_table1_findings
  where: finding == 'mean distance from Table 1, nearest seed'
  value: value
  kind: size
  runs: { table: ponens_table1_grid, where: *table1_model }
- &like_table1
  <<: *table1
  claim: Some model with 3 layers and 4 heads still works without its first layer's attention (accuracy of the best seed)
  paper: 0.9
  test: above
  where: finding == 'accuracy without the attention of layer 1, best seed'
  kind: initialization
  search_requirements: { "finding == 'accuracy without the first block, best seed' and runs >= 10": *ten }
- <<: *like_table1
  claim: Some model with 3 layers and 4 heads stays above chance when its whole first layer is skipped (accuracy of the best seed)
  paper: 0.6
  where: finding == 'accuracy without the first block, best seed'
- <<: *like_table1
  claim: Some model with 3 layers and 4 heads needs its last feed-forward network far more than the other two (the lower accuracy without either of those, minus the accuracy without the last)
  kind: direction
  paper: 0.1
  where: finding == 'accuracy without an earlier feed-forward network minus without the last, best seed'

- &general
  <<: *finding
  claim: Removing all attention heads of one layer often brings accuracy down to chance (share of layers)
  place: Appendix F
  table: ponens_table1_findings
  runs: { table: ponens_table1_grid }
  run_requirements: { layers.nunique() >= 3: it takes solved models of three or more depths }
  where: finding == 'share of attention layers whose removal leaves chance'
- <<: *general
  claim: A model usually still works when one of a layer's several heads is removed (share of heads)
  where: finding == 'share of heads, among several, whose removal leaves it working'
- <<: *general
  claim: Losing one head harms models with few heads more than models with many (accuracy after the loss with the most heads, minus that with the fewest above one)
  paper: 0
  where: finding == 'accuracy without one of several heads, most heads minus fewest'
- <<: *general
  claim: Removing one feed-forward network greatly harms shallow models (accuracy of the shallowest models without it)
  paper: 0.9
  test: below
  where: finding == 'accuracy without a feed-forward network, shallowest'
- <<: *general
  claim: Removing one feed-forward network harms deep models less than shallow ones (accuracy of the deepest models without it, minus that of the shallowest)
  paper: 0
  where: finding == 'accuracy without a feed-forward network, deepest minus shallowest'
- <<: *general
  claim: Some deep model still works when one whole layer is skipped (accuracy of the best such model)
  paper: 0.9
  where: finding == 'accuracy without the least needed block, best of the deepest models'
  interval: false
  search_requirements: { "finding == 'accuracy without the least needed block, best of the deepest models' and runs >= 10": *ten }
- <<: *general
  claim: Residual connections matter more in the first layer than in the last (accuracy with one removed from the last layer, minus accuracy with one removed from the first)
  paper: 0
  where: finding == 'accuracy without a residual connection, last layer minus first'
