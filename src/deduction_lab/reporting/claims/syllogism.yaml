# Kim, Valentino and Freitas. claim.py says what the fields mean.
# The paper's text names 14 heads, and its ablations use 11 of them. Each claim says which it is about.

# The paper's own tests, by mean ablation.
- claim: By the paper's test, the circuit's 11 heads are necessary on the letters that they were found on (change in logit difference when they are mean-ablated)
  central: &is_necessary its circuit is necessary
  where: circuit == 'paper' and step == size and test == 'necessity' and condition == 'discovery'
  <<: &necessary
    place: Figure 5a
    paper: 0
    test: below
    table: syllogism_fig5
    value: change
    interval: true
    applies_to: &medium { model: openai-community/gpt2-medium }
- claim: By the paper's test, which two copy heads alone also pass, the circuit's 11 heads are sufficient on the letters that they were found on (share of the logit difference that they give alone)
  central: &is_sufficient its circuit is sufficient
  where: circuit == 'paper' and step == size and test == 'sufficiency' and condition == 'discovery'
  <<: &sufficient
    place: Figure 5a
    paper: 0.9
    test: above
    table: syllogism_fig5
    value: faithfulness
    interval: true
    inconclusive_if: { baseline_low <= 0: "the whole model's logit difference could be zero or less, so a share of it means nothing" }
    applies_to: *medium
- <<: *necessary
  claim: By the paper's test, the circuit's 11 heads are necessary when the terms are digits (change in logit difference when they are mean-ablated)
  place: Figure 5b
  where: circuit == 'paper' and step == size and test == 'necessity' and condition == 'digits'
- <<: *sufficient
  claim: By the paper's test, the circuit's 11 heads are sufficient when the terms are digits (share of the logit difference that they give alone)
  place: Figure 5b
  where: circuit == 'paper' and step == size and test == 'sufficiency' and condition == 'digits'
- <<: *necessary
  claim: By the paper's test, the circuit's 11 heads are necessary when “Every” or “Each” replaces “All” (change in logit difference when they are mean-ablated)
  place: Figure 5b
  where: circuit == 'paper' and step == size and test == 'necessity' and condition == 'quantifiers'
- <<: *sufficient
  claim: By the paper's test, the circuit's 11 heads are sufficient when “Every” or “Each” replaces “All” (share of the logit difference that they give alone)
  place: Figure 5b
  where: circuit == 'paper' and step == size and test == 'sufficiency' and condition == 'quantifiers'
- <<: *necessary
  claim: By the paper's test, the circuit's 11 heads are necessary on belief-consistent words (change in logit difference when they are mean-ablated)
  place: Figure 6a
  central: &on_words its circuit is still necessary when the terms are words
  table: syllogism_fig6
  where: circuit == 'paper' and step == size and test == 'necessity' and condition == 'consistent'
# On words as written the logit difference is not zero with every head ablated, so `faithfulness`, which starts from
# there, is not the paper's measure. The paper compares the circuit alone with the whole model.
- <<: *sufficient
  claim: By the paper's test, the circuit's 11 heads are sufficient on belief-consistent words (logit difference that they give alone, minus the whole model's)
  paper: 0
  value: change
  inconclusive_if: &no_baseline { baseline_low <= 0: "the whole model's logit difference could be zero or less" }
  place: Figure 6a
  table: syllogism_fig6
  where: circuit == 'paper' and step == size and test == 'sufficiency' and condition == 'consistent'
- <<: *necessary
  claim: By the paper's test, the circuit's 11 heads are necessary on belief-inconsistent words (change in logit difference when they are mean-ablated)
  place: Figure 6b
  central: *on_words
  table: syllogism_fig6
  where: circuit == 'paper' and step == size and test == 'necessity' and condition == 'inconsistent'
- <<: *sufficient
  claim: By the paper's test, the circuit's 11 heads are not sufficient on belief-inconsistent words (logit difference that they give alone, minus the whole model's)
  paper: 0
  value: change
  inconclusive_if: *no_baseline
  place: Figure 6b
  central: &belief_bias its circuit is not sufficient when the premises are false of the world
  table: syllogism_fig6
  test: below
  where: circuit == 'paper' and step == size and test == 'sufficiency' and condition == 'inconsistent'

# Our stricter tests: does the circuit carry the difference between valid and broken syllogisms?
- &carries_gap
  claim: The circuit's 11 heads are necessary for telling valid syllogisms from broken ones (share of the gap in logit difference that is lost when they see the broken prompt)
  place: Circuit Evaluation
  central: *is_necessary
  basis: stricter test
  paper: 0.5
  test: above
  table: syllogism_controls
  where: circuit == 'paper'
  value: removed
  interval: true
  inconclusive_if: { gap_low <= 0: the gap between valid and broken syllogisms could be zero }
  applies_to: *medium
- &restores_gap
  <<: *carries_gap
  claim: The circuit's 11 heads are sufficient for telling valid syllogisms from broken ones (share of the gap in logit difference that is restored when all other heads see the broken prompt)
  central: *is_sufficient
  paper: 0.9
  value: restored
  differs_reason: these heads work only together with MLPs and with heads that the paper does not name; its own test of sufficiency never looks at a broken syllogism
- <<: *restores_gap
  claim: All 14 heads that the paper names are sufficient for telling valid syllogisms from broken ones (share of the gap in logit difference that is restored when all other heads see the broken prompt)
  central: ""
  where: circuit == 'paper_14'

# The paper's tests on stricter prompts: held-out letters, and counterbalanced words.
- <<: *necessary
  claim: By the paper's test, the circuit's 11 heads are necessary on held-out letters (change in logit difference when they are mean-ablated)
  basis: stricter test
  where: circuit == 'paper' and step == size and test == 'necessity' and condition == 'symbolic'
- <<: *sufficient
  claim: By the paper's test, the circuit's 11 heads are sufficient on held-out letters (share of the logit difference that they give alone)
  basis: stricter test
  where: circuit == 'paper' and step == size and test == 'sufficiency' and condition == 'symbolic'
- <<: *necessary
  claim: By the paper's test, the circuit's 11 heads are necessary on belief-consistent words, counterbalanced so that word preferences cancel (change in logit difference when they are mean-ablated)
  place: Figure 6a
  central: *on_words
  basis: stricter test
  table: syllogism_words_circuits
  where: circuit == 'paper' and test == 'necessity' and condition == 'consistent'
- <<: *sufficient
  claim: By the paper's test, the circuit's 11 heads are sufficient on belief-consistent words, counterbalanced so that word preferences cancel (share of the logit difference that they give alone)
  place: Figure 6a
  basis: stricter test
  table: syllogism_words_circuits
  differs_reason: on words as written, the model's preference for single words helps it to pass this test, and counterbalancing removes that help
  where: circuit == 'paper' and test == 'sufficiency' and condition == 'consistent'
- <<: *necessary
  claim: By the paper's test, the circuit's 11 heads are necessary on belief-inconsistent words, counterbalanced so that word preferences cancel (change in logit difference when they are mean-ablated)
  place: Figure 6b
  central: *on_words
  basis: stricter test
  table: syllogism_words_circuits
  where: circuit == 'paper' and test == 'necessity' and condition == 'inconsistent'
- <<: *sufficient
  claim: By the paper's test, the circuit's 11 heads are not sufficient on belief-inconsistent words, counterbalanced so that word preferences cancel (share of the logit difference that they give alone)
  place: Figure 6b
  central: *belief_bias
  basis: stricter test
  table: syllogism_words_circuits
  test: below
  where: circuit == 'paper' and test == 'sufficiency' and condition == 'inconsistent'

# Finding the circuit.
- claim: Heads 11.10 and 19.1 have the two highest patching scores when the second middle term is replaced (how many of the two are among our top two)
  place: Figure 4a
  paper: 2
  table: syllogism_fig4
  where: score.rank(ascending=False) <= 2
  value: name in ['a11.h10', 'a19.h1']
  reduce: sum
  applies_to: *medium
- &layer
  claim: The effect of replacing the second middle term reaches the predicate's position at about layer 11 (the layer in which the effect rises most there)
  place: Figure 4b
  paper: 11
  rounding: 1 # The paper reads layers off a map, and does not say if they are a block's input or output.
  table: syllogism_fig4_findings
  where: finding == 'layer of the rise at p'
  value: value
  inconclusive_if: { value.isna(): "this run only estimated the patches at these layers, and did not compute them exactly" }
  applies_to: *medium
- &effect
  <<: *layer
  claim: The effect of replacing the second middle term leaves that term's position in the layer in which it reaches the predicate (change in the effect at the middle term)
  paper: 0
  rounding: 0
  test: below
  where: finding == 'change at m2 in that layer'
  interval: true
- claim: Head 11.10 lowers the logit of the letter that it attends to (diagonal of its OV lens, less the rest)
  place: Figure 4c
  central: &suppresses one head suppresses the repeated middle term
  paper: 0
  test: below
  table: syllogism_fig4_suppressors
  where: name == 'a11.h10'
  value: ov_diagonal - ov_off_diagonal
  applies_to: *medium
- claim: Head 11.10 lowers the logit of the letter that it attends to, more clearly than chance would explain (p-value)
  place: Figure 4c
  central: *suppresses
  basis: stricter test
  paper: 0.05
  test: below
  table: syllogism_fig4_suppressors
  where: name == 'a11.h10'
  value: null_p
  inconclusive_if: &no_better { null_p >= 0.05 and fits: "the head lowers the letter that it attends to, but no more clearly than chance would explain" }
  applies_to: *medium
- <<: *effect
  claim: When all terms are replaced, patching the residual stream at the predicate favours the right answer (effect after the first layer)
  place: Figure 4d
  test: above
  where: finding == 'effect at p'
- { <<: *effect, claim: "When all terms are replaced, patching the residual stream at the first middle term works against the right answer (effect after the first layer)", place: Figure 4d, where: finding == 'effect at m1' }
- { <<: *effect, claim: "When all terms are replaced, patching the residual stream at the second middle term works against the right answer (effect after the first layer)", place: Figure 4d, where: finding == 'effect at m2' }
- <<: *layer
  claim: When all terms are replaced, patching the last position begins to work against the right answer near layer 10 (first layer with a quarter of the most negative effect)
  place: Figure 4d
  paper: 10
  where: finding == 'negative onset'
- <<: *layer
  claim: When all terms are replaced, patching the last position begins to favour the right answer near layer 14 (first layer with a positive effect after the most negative one)
  place: Figure 4d
  paper: 14
  where: finding == 'positive onset'
- claim: Head 11.10 attends from the predicate to the second middle term with weight 0.15
  place: Figure 4e
  paper: 0.15
  rounding: 0.005
  table: syllogism_fig4_suppressors
  where: name == 'a11.h10'
  value: attention
  interval: true
  sampling: { n: 90 }
  applies_to: *medium
- claim: Heads 9.9, 11.1 and 12.1 attend mostly to the first middle term (how many of the three we find to do so)
  place: Figure 4f
  paper: 3
  table: syllogism_fig1
  value: attends_to == 'm1' and name in ['a9.h9', 'a11.h1', 'a12.h1']
  reduce: sum
  search_requirements: &enough_prompts { prompts >= 90: "the heads were sought on fewer prompts than the paper's 90" }
  applies_to: *medium
- &previous
  claim: Head 8.1 is a previous-token head (1 if it is among the ten heads that attend most to the previous token)
  place: Long induction
  paper: 1
  table: syllogism_fig1_previous
  value: name == 'a8.h1'
  reduce: sum
  applies_to: *medium
- <<: *previous
  claim: Head 8.1 helps the early heads that copy the first middle term (rise in logit difference when their keys get its output from a prompt with another subject)
  paper: 0
  test: above
  reduce: mean
  missing_reason: head 8.1 is not among those ten, or no early head copies that term
  where: name == 'a8.h1' and readers.notna()
  value: effect
  interval: true
- &found
  claim: Heads 5.8, 6.1, 6.15 and 7.2 are induction heads, which notice the repeated middle term and feed head 11.10 (how many of the four we find)
  place: Appendix F
  paper: 4
  table: syllogism_fig1
  value: role == 'induction' and name in ['a5.h8', 'a6.h1', 'a6.h15', 'a7.h2']
  reduce: sum
  search_requirements: *enough_prompts
  applies_to: *medium
- <<: *found
  claim: Heads 14.14, 15.14 and 18.12 are positive copy heads, which favour the right answer through the predicate (how many of the three we find)
  place: Appendix G
  paper: 3
  value: role == 'positive copy' and name in ['a14.h14', 'a15.h14', 'a18.h12']
- <<: *found
  claim: Head 19.1 is a positive suppression head, which favours the right answer through the middle term (1 if we find so)
  place: Appendix G
  paper: 1
  value: role == 'positive suppression' and name == 'a19.h1'
- <<: *found
  claim: Heads 9.9, 11.1, 12.1, 17.2 and 23.10 are negative copy heads, which work against the right answer through the middle term (how many of the five we find)
  place: Appendix G
  paper: 5
  value: role == 'negative copy' and name in ['a9.h9', 'a11.h1', 'a12.h1', 'a17.h2', 'a23.h10']
- <<: *found
  claim: The paper's method finds the 14 heads that it names (how many of them we find)
  place: Appendices F and G
  central: &singles_out its method singles out these 14 heads
  paper: 14
  value: in_paper and not name.duplicated()
- &stable
  claim: The paper's 14 heads are found again with other random letters (how many of them are chosen in most draws of letters)
  place: Appendices F and G
  central: *singles_out
  basis: stricter test
  paper: 14
  table: syllogism_stability
  where: in_paper
  value: share_of_draws > 0.5
  reduce: sum
  inconclusive_if: { draws < 5 or prompts < 90: "it takes five draws of 90 prompts to tell" }
  differs_reason: some of them lie near a threshold, so the draw of letters decides
  applies_to: *medium
- <<: *stable
  claim: No head beyond the paper's 14 is found with other random letters (how many others are chosen in most draws of letters)
  central: ""
  paper: 0
  where: null
  value: share_of_draws > 0.5 and not in_paper
  differs_reason: other heads lie as near the thresholds as some of the paper's

# Words.
- &subject
  claim: Replacing the subject does not lower the logit difference when the terms are letters (size of the drop, which must be near zero, since both subjects are random letters)
  basis: arithmetic
  place: Circuit Transferability
  paper: 0
  rounding: 0.005
  table: syllogism_subject
  where: set == 'symbolic'
  value: drop
  interval: true
  sampling: { n: 90 }
  applies_to: *medium
- <<: *subject
  claim: Replacing the subject lowers the logit difference when the terms are belief-consistent words (size of the drop)
  basis: as published
  paper: 0.66
  where: set == 'consistent'

# Other schemes. The authors' notebook counts a prompt as right only if the answer is the likeliest token of all.
- &scheme
  claim: Top-1 accuracy on AII-3 (Datisi)
  place: Table 2
  paper: 0.84
  rounding: 0.005
  table: syllogism_table2
  where: scheme == 'AII-3'
  value: top1
  interval: true
  sampling: { n: 90, is_proportion: true }
  applies_to: *medium
- { <<: *scheme, claim: Top-1 accuracy on IAI-3 (Disamis), paper: 0.68, where: scheme == 'IAI-3' }
- <<: *scheme
  claim: Top-1 accuracy on IAI-4 (Dimaris)
  paper: 0.68
  where: scheme == 'IAI-4'
  differs_reason: the authors' notebook runs IAI-3's prompts under this name
- { <<: *scheme, claim: Top-1 accuracy on AAA-1 (Barbara), paper: 0.67, where: scheme == 'AAA-1' }
- { <<: *scheme, claim: Top-1 accuracy on EAE-1 (Celarent), paper: 0.59, where: scheme == 'EAE-1' }
- <<: *scheme
  claim: Top-1 accuracy on EIO-4 (Fresison)
  paper: 0.53
  where: scheme == 'EIO-4'
  differs_reason: the authors' notebook runs EIO-3's prompts under this name
- { <<: *scheme, claim: Top-1 accuracy on EIO-3 (Ferison), paper: 0.53, where: scheme == 'EIO-3' }
- { <<: *scheme, claim: Top-1 accuracy on AII-1 (Darii), paper: 0.43, where: scheme == 'AII-1' }
- { <<: *scheme, claim: Top-1 accuracy on AOO-2 (Baroco), paper: 0.24, where: scheme == 'AOO-2' }
- { <<: *scheme, claim: Top-1 accuracy on AEE-4 (Camenes), paper: 0.24, where: scheme == 'AEE-4' }
- { <<: *scheme, claim: Top-1 accuracy on OAO-3 (Bocardo), paper: 0.22, where: scheme == 'OAO-3' }
- { <<: *scheme, claim: Top-1 accuracy on EIO-1 (Ferio), paper: 0.18, where: scheme == 'EIO-1' }
- { <<: *scheme, claim: Top-1 accuracy on EIO-2 (Festino), paper: 0.09, where: scheme == 'EIO-2' }
- { <<: *scheme, claim: Top-1 accuracy on EAE-2 (Cesare), paper: 0.08, where: scheme == 'EAE-2' }
- { <<: *scheme, claim: Top-1 accuracy on AEE-2 (Camestres), paper: 0.04, where: scheme == 'AEE-2' }
- &marks
  claim: Column C1 rightly marks the forms of syllogism on which the circuit's 11 heads are necessary (forms on which we find the opposite)
  place: Table 2
  paper: 0
  table: syllogism_table2_cells
  where: condition == 'c1' and circuit == 'paper'
  value: verdict == 'differs'
  reduce: sum
  inconclusive_if:
    schemes < 15 and verdict.ne('differs').all(): &not_all not all 15 forms ran
    verdict == 'inconclusive' and verdict.ne('differs').all(): we find the opposite on no form, but our intervals leave some forms open
  applies_to: *medium
- <<: *marks
  claim: Column C2 rightly marks the forms of syllogism on which the circuit's 11 heads are sufficient (forms on which we find the opposite)
  where: condition == 'c2' and circuit == 'paper'
  differs_reason: &copied any difference on IAI-4 or EIO-4 arises because the authors' notebook runs other forms' prompts under those names
- <<: *marks
  claim: Column C3 rightly marks the forms of syllogism on which the model's logit difference is positive (forms on which we find the opposite)
  where: condition == 'c3' and circuit == 'paper'
  differs_reason: *copied
- claim: By the paper's test, the circuit's 11 heads are necessary and sufficient on every form of syllogism with an accuracy of 60% or more (exceptions among the paper's four such forms, where ours reaches 60% too)
  place: Table 2
  central: its circuit carries over to the other forms of syllogism that the model does well on
  paper: 0
  table: syllogism_table2
  where: scheme in ['AII-3', 'IAI-3', 'IAI-4', 'AAA-1'] and top1 >= 0.6 and circuit == 'paper'
  value: c1_mark == 'no' or c2_mark == 'no'
  reduce: sum
  inconclusive_if:
    schemes < 15: *not_all
    ~(c1 and c2) and c1_mark.ne('no').all() and c2_mark.ne('no').all(): there is no clear exception, but our intervals leave some forms open
  applies_to: *medium

# Other sizes.
- &gain
  claim: Top-1 accuracy on letters jumps from GPT-2 small to medium (medium's accuracy minus small's)
  place: Figure 3
  paper: 0
  test: above
  table: syllogism_fig3_findings
  where: set == 'symbolic' and finding == 'medium less small'
  value: value
  interval: true
- &ratio
  <<: *gain
  claim: The logit difference on letters rises by 140% from GPT-2 small to medium (the rise, as a multiple of the size of small's)
  paper: 1.3997
  test: equal
  where: set == 'symbolic' and finding == 'relative gain'
  sampling: { n: 90 }
- <<: *ratio
  claim: The logit difference on belief-consistent words rises by 119% from GPT-2 small to medium (the rise, as a multiple of the size of small's)
  differs_reason: this depends on the words, and the shipped set is not the authors'
  paper: 1.1921
  where: set == 'consistent' and finding == 'relative gain'
- <<: *gain
  claim: Top-1 accuracy on letters is lower for GPT-2 XL than for large (XL's accuracy minus large's)
  test: below
  where: set == 'symbolic' and finding == 'XL less large'
- <<: *gain
  claim: Top-1 accuracy on belief-consistent words is higher for GPT-2 XL than for large (XL's accuracy minus large's)
  where: set == 'consistent' and finding == 'XL less large'
- &other_size
  claim: GPT-2 small also has a head that suppresses the repeated middle term (p-value of its best candidate)
  place: Figure 11c
  basis: stricter test
  paper: 0.05
  test: below
  table: syllogism_models_suppressors
  where: model == 'openai-community/gpt2' and null_p == null_p.groupby(model).transform('min')
  value: null_p
  inconclusive_if: *no_better
- <<: *other_size
  claim: GPT-2 large also has a head that suppresses the repeated middle term (p-value of its best candidate)
  where: model == 'openai-community/gpt2-large' and null_p == null_p.groupby(model).transform('min')
- <<: *other_size
  claim: GPT-2 XL also has a head that suppresses the repeated middle term (p-value of its best candidate)
  where: model == 'openai-community/gpt2-xl' and null_p == null_p.groupby(model).transform('min')
- claim: When all terms are replaced, GPT-2 small is the reverse of medium, so that patching the residual stream at the predicate works against the right answer (effect after the first layer)
  place: Figure 11d
  paper: 0
  test: below
  table: syllogism_fig11_findings
  where: model == 'openai-community/gpt2' and finding == 'effect at p'
  value: value
  interval: true
  differs_reason: the paper's score divides by clean − corrupt, which is negative in this model; the effects have the same signs as in GPT-2 medium
- claim: Every prompt has 15 tokens (length of the longest)
  place: Table 4
  basis: arithmetic
  paper: 15
  table: syllogism_table4
  value: tokens
  reduce: max
  applies_to: *medium
