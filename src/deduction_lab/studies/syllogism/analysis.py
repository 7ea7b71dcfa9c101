"""The circuit analysis of one model on one set of terms (Figures 1, 2, 4, 7 to 9 and 11)."""

import logging
from collections.abc import Iterable
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from jaxtyping import Float

from deduction_lab.patching import readouts
from deduction_lab.patching.choices import Method
from deduction_lab.patching.circuits import extract_heads
from deduction_lab.patching.experiment import Experiment
from deduction_lab.patching.model import Model
from deduction_lab.patching.nodes import MIXER, Head, Receiver
from deduction_lab.patching.rows import tokenize_all_rows
from deduction_lab.patching.sweeps import add_cell_labels, build_sweep
from deduction_lab.studies.syllogism import corruptions, discovery
from deduction_lab.studies.syllogism.terms import SYMBOLS
from deduction_lab.tables import Tables

log = logging.getLogger(__name__)
_SCORE_COLUMNS = ["name", "layer", "head", "score", "low", "high", "effect", "effect_low", "effect_high"]


class CircuitAnalysis:
    """The steps that find the circuit of `model` on `terms`, with sweeps by `method`. Each step adds to `tables`.

    Without `with_maps`, only the sweeps that decide the circuit's heads are run.
    """

    def __init__(self, model: Model, terms: pd.DataFrame, method: Method, with_maps: bool) -> None:
        self._model, self._terms, self._method, self._with_maps = model, terms, method, with_maps
        self._prompts = corruptions.make_prompts(terms)
        self._rows = tokenize_all_rows(model.tokenizer, self._prompts)
        self._term_by_position = corruptions.find_term_positions(terms, model.tokenizer)
        self._position_by_term = {field: position for position, field in self._term_by_position.items()}
        self._letter_token_ids = model.tokenizer.find_single_tokens(SYMBOLS["symbolic"])
        self.tables: Tables = {}

    def _label_term_tokens(self, table: pd.DataFrame) -> pd.DataFrame:
        names = table["position"].map(
            {position: f"[{field}]" for position, field in self._term_by_position.items()}
        )
        return table.assign(token=names.fillna(table["token"]))

    def _compute_attention(self, queries: Iterable[tuple[Head, int]]) -> pd.DataFrame:
        return self._label_term_tokens(
            readouts.compute_mean_attention(self._model, self._rows, list(queries))
        )

    @cached_property
    def _mean_patterns(self) -> Float[np.ndarray, "layer head query key"]:
        return readouts.compute_mean_patterns(self._model, self._rows)

    def _find_attended_positions(self, heads: pd.DataFrame, query: int | pd.Series) -> np.ndarray:
        """Return the position that each of `heads` attends to most from `query`, except the attention sink at 0."""
        return 1 + self._mean_patterns[heads["layer"], heads["head"], query, 1:].argmax(axis=-1)

    def _sweep_residual_stream(self, experiment: Experiment) -> pd.DataFrame:
        return self._label_term_tokens(
            add_cell_labels(
                experiment, experiment.compute_scores(build_sweep(experiment, "residual"), self._method)
            )
        )

    def _compute_ov_lens(self, head: Head) -> Float[np.ndarray, "attended output"]:
        return self._model.backend.compute_ov_circuit(head, [*self._letter_token_ids.values()]).cpu().numpy()

    def _summarise_ov_lenses(self) -> pd.DataFrame:
        """Return each head's mean OV lens on and off the diagonal, and `dip`: off minus on, in standard deviations."""
        heads = self._model.list_heads(mixers=False)
        lenses, is_diagonal = (
            np.stack(list(map(self._compute_ov_lens, heads))),
            np.eye(len(self._letter_token_ids), dtype=bool),
        )
        diagonal, off_diagonal = lenses[:, is_diagonal].mean(axis=1), lenses[:, ~is_diagonal]
        dip = np.nan_to_num((off_diagonal.mean(axis=1) - diagonal) / off_diagonal.std(axis=1))
        return pd.DataFrame(
            {
                "name": map(str, heads),
                "ov_diagonal": diagonal,
                "ov_off_diagonal": off_diagonal.mean(axis=1),
                "dip": dip,
            }
        )

    def _rank_suppressor_candidates(self, candidates: pd.DataFrame) -> pd.DataFrame:
        attention = self._compute_attention(
            (head, self._position_by_term["p"]) for head in extract_heads(candidates)
        )
        diagonals = self._summarise_ov_lenses()
        to_m2 = attention[attention["position"] == self._position_by_term["m2"]]
        evidence = candidates[_SCORE_COLUMNS].assign(
            attention=to_m2["attention"].to_numpy(),
            **{f"attention_{suffix}": to_m2[suffix].to_numpy() for suffix in ("low", "high", "sd")},
        )
        return discovery.rank_suppressors(evidence.merge(diagonals), diagonals["dip"])

    def run_middle_term_sweeps(self, suppressor: Head | None = None) -> Head:
        """Run the sweeps under middle-term corruption.

        Return the suppression head: `suppressor`, or else the best found.
        """
        log.info("sweeping under middle-term corruption")
        experiment = Experiment(self._model, self._rows)
        heads = add_cell_labels(
            experiment, experiment.compute_scores(build_sweep(experiment, "head"), self._method)
        )
        suppressors = self._rank_suppressor_candidates(
            heads[heads["name"] == str(suppressor)]
            if suppressor
            else heads[heads["exact"] & (heads["head"] != MIXER)].nlargest(
                discovery.CANDIDATE_COUNT, "effect"
            )
        )
        [suppressor] = extract_heads(suppressors.head(1))
        self.tables |= {"heads": heads, "suppressors": suppressors}
        if self._with_maps:
            lens = pd.DataFrame(
                product(self._letter_token_ids, self._letter_token_ids), columns=["attended", "output"]
            )
            self.tables |= {
                "residual_middle": self._sweep_residual_stream(experiment),
                "lens": lens.assign(
                    name=str(suppressor),
                    logit=self._compute_ov_lens(suppressor).ravel(),
                    fits=suppressors["fits"][0],
                ),
                "example": self._patch_first_prompt(suppressor),
            }
        return suppressor

    def _patch_first_prompt(self, head: Head) -> pd.DataFrame:
        experiment = Experiment(self._model, self._rows[:1])
        [clean], [corrupt] = experiment.unpatched
        [[effect]] = experiment.compute_effects(build_sweep(experiment, "head"), [head], mixed=False)
        return self._prompts.head(1).assign(
            name=str(head),
            clean_logit_diff=clean,
            corrupt_logit_diff=corrupt,
            patched_logit_diff=corrupt + effect,
            score=effect / (clean - corrupt),
        )

    def run_all_term_sweeps(self, find_movers: bool) -> None:
        """Sweep the residual stream under all-term corruption and, if `find_movers`, the heads' value vectors."""
        log.info("sweeping under all-term corruption")
        rows = tokenize_all_rows(self._model.tokenizer, corruptions.make_prompts(self._terms, "all"))
        experiment = Experiment(self._model, rows)
        if self._with_maps:
            self.tables["residual_all"] = self._sweep_residual_stream(experiment)
        if not find_movers:
            return
        values = add_cell_labels(
            experiment, experiment.compute_scores(build_sweep(experiment, "value"), self._method)
        )
        if self._with_maps:
            is_mover = discovery.mark_movers(values)["mover"].to_numpy()
            by_term = {
                term: experiment.compute_scores(
                    build_sweep(experiment, "value", [self._position_by_term[term]]), self._method, is_mover
                )
                for term in ("p", "m1", "m2")
            }
            values = discovery.add_quadrants(values, by_term).assign(ppd_exact=by_term["p"]["exact"])
        self.tables["movers"] = discovery.mark_movers(values)

    def assemble_circuit(self, suppressor: Head) -> None:
        """Patch the paths into `suppressor`, and give each head of the circuit its role. Run both sweeps first."""
        log.info("paths into %s", suppressor)
        noising = Experiment(self._model, self._rows, noising=True)
        sweep = build_sweep(noising, "path", receiver=Receiver(suppressor))
        paths = add_cell_labels(noising, noising.compute_scores(sweep, self._method)).assign(
            receiver=str(suppressor)
        )
        paths["source"] = self._find_attended_positions(paths, self._position_by_term["m2"])
        paths["source"] = paths["source"].mask(paths["head"] == MIXER)  # It has no attention pattern.
        # An induction head attends from m2 to the token after m1.
        paths["induction"] = paths["source"] == self._position_by_term["m1"] + 1
        members = discovery.select_circuit_heads(self.tables["suppressors"], paths, self.tables["movers"])
        queries = {
            "induction": self._position_by_term["m2"],
            "suppression": self._position_by_term["p"],
            "mover": len(self._rows[0].clean) - 1,
        }
        circuit = members[[*_SCORE_COLUMNS, "part"]].assign(
            role=members.get("quadrant", members["part"]).fillna(members["part"]),
            position=members["part"].map(queries),
        )
        circuit["source"] = self._find_attended_positions(circuit, circuit["position"])
        circuit["attends_to"] = circuit["source"].map(self._term_by_position)
        self.tables |= {"paths": paths, "circuit": circuit}
        if self._with_maps:
            roles = circuit[["name", "position", "role"]].rename(columns={"position": "query"})
            attention = self._compute_attention(zip(extract_heads(circuit), roles["query"], strict=True))
            self.tables["attention"] = attention.merge(roles)


def analyse_circuit(
    model: Model,
    terms: pd.DataFrame,
    method: Method,
    suppressor: Head | None = None,
    *,
    with_maps: bool = True,
    with_circuit: bool = True,
) -> Tables:
    """Find the suppression head of `model` on `terms` with sweeps by `method`, unless `suppressor` is given.

    Returns the tables `heads` and `suppressors`. `with_maps` adds those that only figures need (`residual_middle`,
    `residual_all`, `lens`, `example`), `with_circuit` adds `movers`, `paths` and `circuit`, and both together add
    `attention`. Raises `InputError` if the terms do not have the same token positions in every prompt.
    """
    analysis = CircuitAnalysis(model, terms, method, with_maps)
    suppressor = analysis.run_middle_term_sweeps(suppressor)
    analysis.run_all_term_sweeps(find_movers=with_circuit)
    if with_circuit:
        analysis.assemble_circuit(suppressor)
    return {
        name: table.assign(set=terms["set"].iloc[0], prompts=len(terms))
        for name, table in analysis.tables.items()
    }
