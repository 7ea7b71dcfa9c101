import pandas as pd
import pytest


@pytest.fixture(scope="session")
def lettered_prompts():
    """Two lengths with four prompts each, whose pairs first differ at different tokens."""
    rows = [(f"All {a} are {b}", f"All {c} are {b}", a, c) for a, b, c in ("ABC", "DEF")]
    rows += [(f"All {a} are {b}", f"All {a} are {c}", b, c) for a, b, c in ("GHI", "JKL")]
    rows += [
        (f"No {a} are {b}. Some {a} are", f"No {a} are {c}. Some {a} are", b, c)
        for a, b, c in ("MNO", "PQR", "STU")
    ]
    rows += [("No V are W. Some V are", "All V are X. Some V are", "W", "X")]
    return pd.DataFrame(rows, columns=["clean", "corrupt", "answer", "wrong_answer"])


@pytest.fixture(scope="session")
def multimodal_directory(tmp_path_factory, tiny_directory):
    """A Gemma 3 with a vision tower, and no processor files."""
    import torch
    from transformers import AutoConfig, AutoTokenizer, Gemma3Config, Gemma3ForConditionalGeneration

    directory, text_directory = tmp_path_factory.mktemp("multimodal"), tiny_directory("gemma3_text")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    vision = {**sizes, "image_size": 8, "patch_size": 4}
    torch.manual_seed(0)
    config = Gemma3Config(
        text_config=AutoConfig.from_pretrained(text_directory), vision_config=vision, mm_tokens_per_image=4
    )
    model = Gemma3ForConditionalGeneration(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(directory)
    AutoTokenizer.from_pretrained(text_directory).save_pretrained(directory)
    return directory


@pytest.fixture(autouse=True)
def skipped_small_gap_check(monkeypatch):
    """These tests check arithmetic on a few prompts of a random model, whose gap is not significant.

    tests/unit/statistics checks that such a gap is refused.
    """
    from deduction_lab import intervals

    has_certain_sign = intervals._has_certain_sign
    monkeypatch.setattr(
        intervals,
        "_has_certain_sign",
        lambda values, groups: len(values) < 10 or has_certain_sign(values, groups),
    )
