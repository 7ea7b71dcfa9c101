"""The problems' alphabet and layout, as text and as token arrays (Section 3.1)."""

import hashlib
import string

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import UInt8

from deduction_lab.tables import AnyPath

ALPHABET = string.ascii_lowercase
LETTER_COUNT = len(ALPHABET)
START_TOKEN = LETTER_COUNT
VOCABULARY_SIZE = LETTER_COUNT + 1
LEVELS = range(1, 8)

INITIAL_FACT = 1
ANTECEDENTS = slice(2, -1, 2)
CONSEQUENTS = slice(3, -1, 2)
FINAL_FACT = -1

Tokens = UInt8[np.ndarray, "problem position"]


def get_problem_length(level: int) -> int:
    """Return the token count at `level`: the start token, two facts, and 3 × level rules of two letters."""
    return 6 * level + 3


def get_problem_level(length: int) -> int:
    """Return the level of problems that have `length` tokens."""
    return (length - 3) // 6


def decode_problems(tokens: Tokens) -> pd.Series:
    """Return the text of each problem in `tokens`, as one Arrow array, which avoids a Python string for each."""
    problem_count, length = tokens.shape
    characters = np.add(tokens, ord("a"), order="C")
    characters[:, 0] = ord("S")
    offsets = np.arange(0, (problem_count + 1) * length, length, dtype=np.int64)
    text = pa.LargeStringArray.from_buffers(problem_count, pa.py_buffer(offsets), pa.py_buffer(characters))
    return pd.Series(text, dtype="str")


def encode_problems(text: pd.Series) -> Tokens:
    """Return the tokens of `text`, whose problems must be well formed and of one level."""
    length = len(text.iloc[0])
    packed = pa.chunked_array(pa.array(text)).cast(pa.binary(length)).combine_chunks()
    characters = np.frombuffer(packed.buffers()[1], np.uint8, len(text) * length)
    tokens = characters.reshape(-1, length) - np.uint8(ord("a"))
    tokens[:, 0] = START_TOKEN
    return tokens


def read_tokens(path: AnyPath) -> Tokens:
    """Return the tokens of the Parquet split at `path`."""
    return encode_problems(pd.read_parquet(path, columns=["text"]).text)


def hash_tokens(tokens: Tokens) -> str:
    """Return the SHA-256 of `tokens`, which identifies a split in a run's provenance."""
    return hashlib.sha256(tokens.tobytes()).hexdigest()
