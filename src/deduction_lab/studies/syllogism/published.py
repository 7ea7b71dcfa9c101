"""The paper's results for GPT-2 medium. They are only compared with computed results; no method reads them."""

PAPER_MODEL = "openai-community/gpt2-medium"
_HEADS_BY_ROLE = {
    "induction": "a5.h8 a6.h1 a6.h15 a7.h2",
    "suppression": "a11.h10",
    "positive copy": "a14.h14 a15.h14 a18.h12",
    "positive suppression": "a19.h1",
    "negative copy": "a9.h9 a11.h1 a12.h1 a17.h2 a23.h10",
}
# The schemes that meet each condition in the paper's Table 2.
SCHEMES_BY_CONDITION = {
    "c1": ["AII-3", "IAI-3", "IAI-4", "AAA-1", "EAE-1", "EIO-4", "EIO-3", "AII-1", "OAO-3", "EIO-1"],
    "c2": ["AII-3", "IAI-3", "IAI-4", "AAA-1", "AII-1"],
    "c3": ["AII-3", "IAI-3", "IAI-4", "AAA-1", "EAE-1", "EIO-4", "EIO-3"],
}


def get_paper_roles(model: str) -> dict[str, str]:
    """Return the role of each of the 14 heads that the paper names, or {} if `model` is not the paper's."""
    return {
        head: role for role, heads in _HEADS_BY_ROLE.items() for head in heads.split() if model == PAPER_MODEL
    }
