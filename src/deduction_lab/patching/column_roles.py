"""Which column of a user's table holds the prompts, which the answers, and so on."""

from collections.abc import Mapping, Sequence

from deduction_lab.errors import InputError
from deduction_lab.user_files import normalize_column_name

# Each role, and its names in EAP-IG, auto-circuit, feature-circuits, BLiMP, ROME and others.
_ALIASES = {
    "clean": "clean_prompt clean_prefix clean_text prompt text sentence one_prefix_prefix two_prefix_prefix_good "
    "requested_rewrite.prompt",
    "corrupt": "corrupted corrupt_prompt corrupted_prompt corrupt_prefix corrupt_text corrupted_text patch_prefix "
    "counterfactual two_prefix_prefix_bad",
    "answer": "answers clean_answer clean_answers correct correct_answer correct_answers target target_true "
    "attribute one_prefix_word_good two_prefix_word requested_rewrite.target_true.str",
    "wrong_answer": "wrong_answers wrong incorrect incorrect_answer incorrect_answers patch_answer corrupt_answer "
    "corrupt_answers corrupted_answer corrupted_answers target_new target_false one_prefix_word_bad "
    "requested_rewrite.target_new.str",
    "answer_id": "answer_ids answer_idx answers_idx correct_id correct_idx clean_answer_idx country_idx",
    "wrong_answer_id": "wrong_answer_ids wrong_answer_idx incorrect_id incorrect_idx corrupted_answer_idx "
    "corrupted_answers_idx corrupted_country_idx",
    "group": "",
}
# Names that apply only if none of the above is present.
_FALLBACK_ALIASES = {
    "clean": "messages clean_messages conversation conversations clean_ids input_ids clean_input_ids clean_tokens",
    "corrupt": "corrupt_messages corrupted_messages corrupt_ids corrupted_ids corrupt_input_ids "
    "corrupted_input_ids corrupt_tokens corrupted_tokens",
}
# Keys of `columns` that fill a role in a specific way.
_VARIANTS = {
    "clean_text": "clean",
    "clean_ids": "clean",
    "corrupt_text": "corrupt",
    "corrupt_ids": "corrupt",
    "answer_index": "answer",
    "wrong_answer_index": "wrong_answer",
}
KNOWN_NAMES = frozenset(" ".join([*_ALIASES, *_ALIASES.values(), *_FALLBACK_ALIASES.values()]).split())


def list_columns(headers: Sequence[object]) -> str:
    """Return `headers` as a bounded list for a message."""
    return ", ".join(map(str, headers))[:300]


def _format_setting(role: str, name: str) -> str:
    return f"`columns: {{{role}: {name}}}` in a task, or columns={{{role!r}: {name!r}}} in read_prompts"


def make_missing_column_error(role: str, headers: Sequence[object], reason: str = "") -> InputError:
    """Return the error for a table with `headers` in which no column has `role`. `reason` follows the role."""
    return InputError(
        f"no column holds `{role}`{reason}. The columns are: {list_columns(headers)}. "
        f"If one of them does, name it: {_format_setting(role, 'NAME')}"
    )


def find_column_key(name: str, headers: Sequence[str]) -> str:
    """Return the key of the column that the setting `columns` calls `name`. Raises InputError if there is none."""
    if (key := normalize_column_name(name)) not in map(normalize_column_name, headers):
        raise InputError(f"`columns` names `{name}`, but the columns are: {list_columns(headers)}")
    return key


def _match_aliases(role: str, keys: Sequence[str], aliases: Mapping[str, str] = _ALIASES) -> list[str]:
    return [role] if role in keys else [key for key in keys if key in aliases.get(role, "").split()]


def assign_roles(headers: Sequence[str], columns: Mapping[str, str]) -> dict[str, str]:
    """Return the column key for each role that `columns` sets or that `headers` show. `choices` is not included.

    Raises InputError if `columns` is invalid, two columns match one role, or none holds the clean prompts.
    """
    roles = {}
    for role, name in columns.items():
        if role not in (valid := [*_ALIASES, *_VARIANTS, "choices"]):
            raise InputError(f"`columns` can name {', '.join(valid)}; not `{role}`")
        if _VARIANTS.get(role) in columns:
            raise InputError(f"`columns` names both `{role}` and `{_VARIANTS[role]}`; keep one")
        if role != "choices":
            roles[role] = find_column_key(name, headers)
    if "choices" in columns and "answer_index" not in columns:
        raise InputError("`columns` names `choices`, so it must also name `answer_index`")

    def get_free_keys() -> list[str]:
        return [
            key for key in dict.fromkeys(map(normalize_column_name, headers)) if key not in roles.values()
        ]

    for role in _ALIASES:
        if role.removesuffix("_id") in {_VARIANTS.get(name, name).removesuffix("_id") for name in roles}:
            continue
        keys = get_free_keys()
        matches = _match_aliases(role, keys) or _match_aliases(role, keys, _FALLBACK_ALIASES)
        # Text suits every tokenizer, so it takes precedence over ids, unless its column's name is vague.
        if role.endswith("answer") and _match_aliases(f"{role}_id", keys):
            matches = [key for key in matches if "answer" in key]
        if len(matches) > 1:
            raise InputError(
                f"both `{matches[0]}` and `{matches[1]}` could be `{role}`. The columns are: "
                f"{list_columns(headers)}. Choose one: {_format_setting(role, matches[0])}"
            )
        if matches:
            roles[role] = matches[0]
    # Where one answer exists only as ids, the other's ids and text together show whose tokenizer made them.
    for text_role, other in (("answer", "wrong_answer"), ("wrong_answer", "answer")):
        if text_role in roles and f"{other}_id" in roles and other not in roles:
            for key in _match_aliases(f"{text_role}_id", get_free_keys())[:1]:
                roles.setdefault(f"{text_role}_id", key)
    if not {"clean", "clean_text", "clean_ids"} & set(roles):
        raise make_missing_column_error("clean", headers)
    return roles
