# The headings of the pages. A `label` is the number in the paper, and its `title` follows the paper's caption.
groups:
  ponens:
    name: Modus ponens
    paper: A Study of Modus Ponens in Transformer Models
    authors: Pirozelli and Cozman
  syllogism:
    name: Syllogisms
    paper: A Mechanistic Interpretation of Syllogistic Reasoning in Auto-Regressive Language Models
    authors: Kim, Valentino and Freitas
  beyond: { name: Beyond the papers }

# The index lists them in this order.
targets:
  ponens_fig1: { label: Figure 1, title: A level-2 inference problem }
  ponens_fig2: { label: Figure 2, title: Maximum accuracy of single-layer models }
  ponens_fig3: { label: Figure 3, title: Training needed for convergence }
  ponens_fig4: { label: Figure 4, title: Attention maps }
  ponens_fig5: { label: Figure 5, title: Frequency of letters by position }
  ponens_fig6: { label: Figure 6, title: Correlation between letters and labels }
  ponens_fig7: { label: Figure 7, title: Grokking }
  ponens_fig8: { label: Figure 8, title: Train and validation aligned }
  ponens_fig9: { label: Figure 9, title: Single bump }
  ponens_fig10: { label: Figure 10, title: Multiple bumps }
  ponens_fig11: { label: Figure 11, title: Gradual learning }
  ponens_table1: { label: Table 1, title: Ablation of components }
  ponens_ood: { label: Section 5.1, title: Generalisation to an unseen letter }
  ponens_level3: { label: Section 5.2, title: Higher-level inference }
  ponens_pruning: { label: Appendix D, title: Pruning }
  ponens_construction: { label: Appendix E, title: The partial deduction algorithm }
  ponens_model: { title: One encoder of your choice }

  syllogism_fig1: { label: Figure 1, title: The circuit for symbolic syllogisms }
  syllogism_fig2: { label: Figure 2, title: The pipeline of the circuit analysis }
  syllogism_fig3: { label: Figure 3, title: Accuracy across model sizes }
  syllogism_fig4: { label: Figure 4, title: Symbolic circuit analysis }
  syllogism_fig5: { label: Figure 5, title: Circuit ablation for correctness and robustness }
  syllogism_fig6: { label: Figure 6, title: Circuit ablation on non-symbolic datasets }
  syllogism_fig7: { label: Figure 7, title: Path patching }
  syllogism_fig8: { label: Figure 8, title: Quadrant analysis of attention heads }
  syllogism_fig9: { label: Figure 9, title: Non-symbolic circuit analysis }
  syllogism_fig10: { label: Figure 10, title: Necessity and sufficiency for all valid forms }
  syllogism_fig11: { label: Figure 11, title: Circuit analysis across model sizes }
  syllogism_table1: { label: Table 1, title: One schema with different content }
  syllogism_table2: { label: Table 2, title: Generalisability across valid forms }
  syllogism_table3: { label: Table 3, title: The unconditionally valid schemes }
  syllogism_table4: { label: Table 4, title: Dataset statistics }
  syllogism_subject: { title: Replacing the subject }
  syllogism_controls: { title: Controls for the circuit }
  syllogism_edges: { title: The circuit of edges }
  syllogism_stability: { title: Stability of the circuit }
  syllogism_models: { title: Other models }
  syllogism_words: { title: Other words }

  beyond_levels: { title: Longer chains of rules }
  beyond_unseen_letter: { title: Learning to handle an unseen letter }
  beyond_recipe: { title: What each part of the recipe is worth }
  beyond_mechanism: { title: How the encoders reach their answer }
  beyond_shortcuts: { title: Whether the encoders take shortcuts }

tasks:
  sweeps: { title: Patching sweeps }
  circuit: { title: The circuit of nodes }
  edges: { title: The circuit of edges }
  models: { title: The models compared }

# Table titles, by file stem. A target's main table that is not listed has the target's title.
tables:
  scorecard: Every claim with its verdict
  ponens_fig1_arithmetic: The paper's printed numbers, recomputed
  ponens_fig2: Every one-layer run
  ponens_fig3: Every run of the grid
  ponens_fig4: The paper's cases, counted over the test set
  ponens_fig4_example: Attention weights on the example problems
  ponens_fig4_roles: Mean attention between token roles
  ponens_fig4_anchor: The rule that the start token attends to most
  ponens_fig4_seeds: How far each seed follows the paper's cases
  ponens_table1_grid: Ablations of every solved model
  ponens_ood: Every run without the letter
  ponens_ood_sizes: Sizes of the filtered splits
  ponens_level3: Every level-3 run and its control
  ponens_pruning_smallest: The smallest working network of each architecture
  ponens_pruning_regression: The regression of Equation 5
  ponens_construction_counts: The paper's counts of heads and chains, recomputed
  ponens_model: Training runs
  beyond_levels_depth: The fewest layers that solve each level
  syllogism_fig1: The heads found, with their roles
  syllogism_fig1_previous: Previous-token heads
  syllogism_fig4: Patching scores of heads
  syllogism_fig9: Patching scores of heads
  syllogism_fig11: Patching scores of heads
  syllogism_table2_found: The same for the circuit that this run found
  syllogism_table2_cells: Each mark beside the paper's
  syllogism_edges: Faithfulness of the circuit, its parts and random controls
  syllogism_edges_edges: Scores of the best edges
  syllogism_edges_curve: Faithfulness by circuit size
  syllogism_edges_nodes: The circuit's nodes
  syllogism_edges_transfer: Faithfulness on other forms and on words
  syllogism_stability_circuits: The circuit for each draw and threshold
  syllogism_models_controls: Controls for each model's circuit
  syllogism_words_circuits: Ablations on counterbalanced words
  syllogism_words_movers: Mover heads on letters and on words
  # A task's tables.
  heads: Patching scores of heads
  whole_mlp: Patching scores of MLPs
  mlp: Patching scores of MLPs by position
  residual: Patching scores of the residual stream
  paths: Path patching scores
  attention: Mean attention of the strongest heads
  patterns: Attention weights on the example prompts
  pattern_tokens: Tokens of the example prompts
  accuracy: Accuracy on clean and corrupt prompts
  prompts: Every prompt, with the model's answer
  notes: Notes on the prompts
  circuit: The circuit's nodes
  circuit_notes: Notes on the circuit
  evaluation: Ablation curves, node by node
  faithfulness: Faithfulness of the circuit and its random controls
  edges: Scores of all edges
  edge_circuit: Faithfulness of the circuit of edges and its random controls
  edge_curve: Faithfulness by fraction of all edges, on held-out prompts
  edge_sizes: Faithfulness of small circuits, on held-out prompts
  edge_search: The sizes that were tried, on the prompts that chose the circuit
  models: Accuracy and faithfulness of each model

# Table titles, by the end of the file stem that follows the target's name.
panels:
  summary: Means over seeds
  findings: The numbers behind the claims
  curve: The learning curve
  curves: Learning curves
  attention: Mean attention of the circuit's heads
  senders: Paths into the suppression head
  lens: The suppression head's OV lens
  suppressors: Candidates for the suppression head
  residual_middle: Residual stream patching, with the middle term replaced
  residual_all: Residual stream patching, with all terms replaced
