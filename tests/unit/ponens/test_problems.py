import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from deduction_lab import InputError, generate_problems, solve
from deduction_lab.studies.ponens.experiments.data_tables import (
    compute_letter_correlations,
    count_letters_by_position,
    make_example_chain,
)
from deduction_lab.studies.ponens.problems import generation
from deduction_lab.studies.ponens.problems.chains import sample_loose_cuts, sample_problems
from deduction_lab.studies.ponens.problems.generation import (
    count_possible_problems,
    generate_splits,
    hold_out_letter,
)
from deduction_lab.studies.ponens.problems.solver import count_steps_from_fact, solve_batch
from deduction_lab.studies.ponens.problems.tokens import decode_problems, encode_problems

PAPER_EXAMPLES = {
    "Sceynpybpzvscvz": True,
    "Smwomysjkqoggsq": False,
    "Shexoehvbnrogwpgupvbw": True,
    "Sjvlqzxtmyovlrzwrmjxw": False,
    "Srfmrtmpaytwybp": True,
}


def measure_chain_lengths(problem):
    """Return the numbers of rules that follow from the initial fact of `problem`, and that lead to its final fact."""
    rules = {problem[i]: problem[i + 1] for i in range(2, len(problem) - 1, 2)}
    lengths = []
    for letter, step in (
        (problem[1], rules),
        (problem[-1], {consequent: antecedent for antecedent, consequent in rules.items()}),
    ):
        path = [letter]
        while path[-1] in step:
            path.append(step[path[-1]])
        assert problem[1] not in path or problem[-1] not in path
        lengths.append(len(path) - 1)
    return lengths


@pytest.mark.parametrize(("problem", "label"), PAPER_EXAMPLES.items())
def test_solves_the_papers_examples(problem, label):
    assert solve(problem) is label
    assert solve_batch(encode_problems(pd.Series([problem]))).item() is label


def test_steps_are_counted_from_the_initial_fact():
    steps = count_steps_from_fact(encode_problems(pd.Series(["Srfmrtmpaytwybp"])))[0]
    assert "".join("-" if step < 0 else str(step) for step in steps) == "-0--01----12---"


@pytest.mark.parametrize("level", range(1, 8))
def test_problems_have_the_papers_properties(level):
    problems = generate_problems(level, 400, seed=level)
    assert problems.label.sum() == 200
    for text, label in problems.itertuples(index=False):
        assert len(text) == 6 * level + 3
        assert len(set(text[1:])) == 3 * level + 3
        assert solve(text) == label
        assert measure_chain_lengths(text) == [level if label else level - 1] * 2


def test_letters_and_rule_order_are_uniform():
    problems = generate_problems(2, 26_000, seed=1)
    table = count_letters_by_position(encode_problems(problems.text))
    assert all(stats.chisquare(counts).pvalue > 1e-4 for _, counts in table.groupby("position")["count"])
    first_rule = Counter(text.index(text[1], 2) for text in problems.text)
    assert len(first_rule) == 6
    assert stats.chisquare(list(first_rule.values())).pvalue > 1e-4


def test_splits_are_balanced_and_disjoint():
    # So many of level 1's two billion problems that about a hundred are drawn twice.
    splits = generate_splits(1, {"train": 600_000, "validation": 20_000, "test": 10}, seed=0)
    assert [split.label.mean() for split in splits.values()] == [0.5] * 3
    all_problems = pd.concat(splits.values(), ignore_index=True)
    assert all_problems.text.is_unique
    assert (solve_batch(encode_problems(all_problems.text)) == all_problems.label).all()


def test_generation_is_deterministic_for_a_seed():
    first, again, other = (generate_problems(3, 1000, seed).to_parquet() for seed in (5, 5, 6))
    assert first == again != other


def test_possible_problem_count_matches_equation_1():
    assert count_possible_problems(2) == pytest.approx(1.63e15, rel=0.01)
    assert count_possible_problems(1) == 2 * math.prod(range(21, 27)) * 6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((0, 10), "Level 0 is impossible"),
        ((8, 10), "Level 8 is impossible"),
        ((2.5, 10), "whole number"),
        ((1, 10**10), "Only 1,989,187,200 problems exist"),
        ((2, generation.MAX_PROBLEMS + 2), "limit"),
        ((2, 11), "even"),
        ((2, -2), "positive"),
        ((2, 10, -1), "seed"),
    ],
)
def test_invalid_arguments_raise_a_one_line_error(arguments, cause):
    with pytest.raises(InputError, match=cause) as error:
        generate_problems(*arguments)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        ("", "start with S"),
        ("ceynpybpzvscvz", "start with S"),
        ("Sceynpybpzvscv", "14 characters"),
        ("Sceynpy1pzvscvz", "character 8, '1'"),
        ("Sceynpybpzvscvz\n", "character 16"),
        ("Saabacdez", "'a' is the antecedent of two rules"),
        ("Saabbacdz", "'a' is given or concluded twice"),
        (None, "not a string"),
    ],
)
def test_malformed_problems_raise_a_one_line_error(problem, cause):
    with pytest.raises(InputError, match=cause) as error:
        solve(problem)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("level", [1, 2, 4, 7])
def test_loose_problems_are_well_formed_and_end_anywhere(level):
    rng = np.random.default_rng(0)
    tokens = sample_problems(sample_loose_cuts(level, 2000, 26, rng), rng)
    texts = decode_problems(tokens)
    assert solve_batch(tokens).tolist() == [solve(text) for text in texts]
    assert solve_batch(tokens).mean() == pytest.approx(0.5, abs=0.05)
    assert {measure_chain_lengths(text)[0] for text in texts} >= set(range(level + 2))


def test_a_held_out_letter_is_only_in_validation_and_test():
    splits = hold_out_letter(generate_splits(2, {"train": 9000, "validation": 500, "test": 500}, 0), "p")
    fractions = {name: split.text.str.contains("p").mean() for name, split in splits.items()}
    assert fractions == {"train": 0, "familiar": 0, "validation": 1, "test": 1}
    assert len(splits["train"]) / 9000 == pytest.approx(588 / 900, abs=0.02)


def test_figure_1_cuts_the_rules_that_the_papers_figure_cuts():
    table = make_example_chain(2, seed=0)
    assert table[~table.kept].groupby("label").number.agg(list).to_dict() == {True: [3, 6], False: [2, 7]}
    assert [solve(text) for text in table.text] == table.label.tolist()


def test_correlations_match_pandas():
    problems = generate_problems(2, 500)
    actual = (
        compute_letter_correlations(encode_problems(problems.text)).set_index(["first", "second"]).correlation
    )
    a, b = (problems.text.str.contains(letter) for letter in "ab")
    assert [actual["a", "b"], actual["a", "label"]] == pytest.approx(
        [a.corr(b), a.corr(problems.label)], abs=1e-5
    )


def test_generating_and_solving_do_not_import_torch():
    code = "import sys, deduction_lab as dl; dl.solve(dl.generate_problems(2, 2).text[0]); "
    code += "print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
