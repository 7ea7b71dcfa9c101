"""A tokenizer with the rules for the start token, chat templates and the space before an answer."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, cast

from transformers import AutoConfig, AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from deduction_lab.errors import InputError
from deduction_lab.patching.chat import ChatTemplate
from deduction_lab.patching.hub import FetchedModel, load_pretrained
from deduction_lab.patching.prompt_cells import Messages, Prompt
from deduction_lab.patching.prompts import join_prompt_text

_MAX_LISTED_TOKENS = 40
# No space comes after white space or an opening mark, nor before a closing one.
_OPEN_END = re.compile(r"""(\s|[$£€(\[{“‘]|(^|\s)["'])\Z""")
_CLOSING_START = re.compile(r"[\s.,;:!?%)\]}”’]")
_BYTE_OF_CHARACTER = {character: byte for byte, character in bytes_to_unicode().items()}


def _get_token_ids(prompt: Prompt) -> list[int] | None:
    return cast(list[int], prompt) if isinstance(prompt, list) and isinstance(prompt[0], int) else None


class Tokenizer:
    def __init__(
        self,
        tokenizer: Any,
        config: Any,
        start_token: bool | None = None,
        answer_space: bool | None = None,
        chat: bool = False,
        chat_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Wrap a Hugging Face `tokenizer` for a model with `config`. The options are those of `load_model`."""
        self._tokenizer, self.answer_space, self._forces_start = tokenizer, answer_space, bool(start_token)
        self.context_length: int = getattr(config, "max_position_embeddings", 2048)
        self.vocabulary_size: int = min(len(tokenizer), config.vocab_size)
        special_ids, plain_ids = tokenizer("a")["input_ids"], self.encode_texts(["a"])[0]
        if not plain_ids:
            raise InputError(f"cannot load model `{tokenizer.name_or_path}`: it has no tokenizer files")
        if chat_options and not chat:
            raise InputError("`chat_options` is set, but `chat` is false")
        self._template = ChatTemplate(tokenizer, chat_options or {}) if chat else None
        # A chat template writes its own start token.
        adds_start = start_token or (start_token is None and not chat)
        self._start_ids: list[int] = special_ids[: special_ids.index(plain_ids[0])] if adds_start else []
        if start_token and not self._start_ids:
            candidates = [
                token for token in (tokenizer.bos_token_id, tokenizer.eos_token_id) if token is not None
            ]
            if not candidates:
                raise InputError("`start_token` is true, but this tokenizer has no start token")
            self._start_ids = candidates[:1]

    def encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each of `texts`, without special tokens."""
        if not texts:
            return []
        return self._tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"]

    def _add_start_token(self, ids: list[int]) -> list[int]:
        return ids if ids[: len(self._start_ids)] == self._start_ids else self._start_ids + ids

    def check_token_ids(self, ids: Sequence[int], name: str) -> None:
        """Raise InputError if one of `ids`, from the column `name`, is outside the vocabulary."""
        if max(ids) >= self.vocabulary_size:
            raise InputError(
                f"`{name}` has the id {max(ids)}, but the model has {self.vocabulary_size} tokens: "
                "these ids come from another tokenizer"
            )

    def _decode_ids(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def encode_prompt(self, prompt: Prompt, name: str = "clean") -> tuple[str, list[int]]:
        """Return the text and the token ids that the model gets for `prompt`, from the column `name`.

        Token ids are used as they are, unless `start_token` is true. Raises InputError for ids that are padded
        or outside the vocabulary, and for messages without `chat`.
        """
        if ids := _get_token_ids(prompt):
            self.check_token_ids(ids, name)
            for pad in (self._tokenizer.pad_token_id, self._tokenizer.eos_token_id):
                if ids[-1] == pad or ids[:2] == [pad, pad]:
                    raise InputError(f"`{name}` is padded with the id {pad}; save the ids without padding")
            return self._decode_ids(ids), self._add_start_token(ids) if self._forces_start else ids
        if self._template:
            prompt = self._template.render_prompt(cast(str | Messages, prompt))
        if not isinstance(prompt, str):
            raise InputError(f"`{name}` is a list of chat messages, which needs `chat: true`")
        return prompt, self._add_start_token(self.encode_texts([prompt])[0])

    def get_searchable_text(self, prompt: Prompt) -> str:
        """Return the text of `prompt` in which named words are searched: without the chat template's own."""
        return self._decode_ids(ids) if (ids := _get_token_ids(prompt)) else join_prompt_text(prompt)

    def decode_token(self, token: int) -> str:
        """Return the text of `token`. Part of a character is shown as its bytes, as in `\\xe2\\x80`."""
        text = self._tokenizer.decode([token])
        if "\ufffd" not in text:
            return text
        piece = self._tokenizer.convert_ids_to_tokens(int(token))
        if byte := re.fullmatch(r"<0x([0-9A-Fa-f]{2})>", piece):
            return f"\\x{byte[1].lower()}"
        if set(piece) <= set(_BYTE_OF_CHARACTER):
            return bytes(map(_BYTE_OF_CHARACTER.__getitem__, piece)).decode(errors="backslashreplace")
        return text

    def format_tokens(self, ids: Sequence[int]) -> str:
        """Return the texts of `ids` as a bounded list for a message."""
        suffix = " …" if len(ids) > _MAX_LISTED_TOKENS else ""
        return f"{[self.decode_token(token) for token in ids[:_MAX_LISTED_TOKENS]]}{suffix}"

    def encode_continuations(self, text: str, words: Sequence[str], add_space: bool) -> list[list[int]]:
        """Return the tokens that each of `words` adds to `text`, after a space if `add_space` and one fits there.

        Words are encoded in context, since a word alone may be split differently.
        """
        tail = text[max(0, text.rfind(" ", 0, -32)) :]  # Tokens do not reach far back across spaces.
        add_space = add_space and not _OPEN_END.search(tail[-2:])
        words = [" " * (add_space and not _CLOSING_START.match(word)) + word for word in words]
        tail_ids, *joined = self.encode_texts([tail, *(tail + word for word in words)])
        return [
            ids[len(tail_ids) :]
            if ids[: len(tail_ids)] == tail_ids
            else self._encode_separately(tail_ids, word)
            for word, ids in zip(words, joined, strict=True)
        ]

    def _encode_separately(self, tail_ids: list[int], word: str) -> list[int]:
        """For a word that would merge with the last token, as 50 does with 17. Empty if that changes the text."""
        [ids] = self.encode_texts([word])
        return (
            ids if self._tokenizer.decode(tail_ids + ids) == self._tokenizer.decode(tail_ids) + word else []
        )

    def is_space(self, token: int) -> bool:
        """Return whether `token` is white space. Some tokenizers split off the space before a digit."""
        return not self.decode_token(token).strip()

    def find_single_tokens(self, words: Sequence[str]) -> dict[str, int]:
        """Return the token id of each of `words` that is one token in running text."""
        return {
            word: ids[-1]
            for word, ids in zip(words, self.encode_continuations("are", words, add_space=True), strict=True)
            if len(ids) == 1 or (len(ids) == 2 and self.is_space(ids[0]))
        }

    def find_token_spans(self, prompt: Prompt, characters: Sequence[tuple[int, int]]) -> list[range]:
        """Return the token positions that hold each range in `characters` of the searchable text of `prompt`."""
        text, ids = self.encode_prompt(prompt)
        if prompt_ids := _get_token_ids(prompt):
            offsets = list(
                pairwise(len(self._decode_ids(prompt_ids[:n])) for n in range(len(prompt_ids) + 1))
            )
        else:
            options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
            offsets = self._tokenizer(text, **options)["offset_mapping"]
            characters = _map_into_rendered_text(cast(str | Messages, prompt), text, characters)
        spans = []
        for start, stop in characters:
            numbered = enumerate(offsets, len(ids) - len(offsets))
            positions = [position for position, (left, right) in numbered if left < stop and right > start]
            spans.append(range(positions[0], positions[-1] + 1))
        return spans


def _map_into_rendered_text(
    prompt: str | Messages, rendered: str, characters: Sequence[tuple[int, int]]
) -> list[tuple[int, int]]:
    """Shift each character range from the joined message contents to the text that the template `rendered`."""
    contents = [prompt] if isinstance(prompt, str) else [message["content"] for message in prompt]
    shifts, source_start, rendered_end = [], len("\n".join(contents)) + 1, len(rendered)
    for content in reversed(contents):
        source_start -= len(content) + 1
        rendered_end = rendered.rfind(content.strip(), 0, rendered_end)
        if rendered_end < 0:
            raise InputError(f"the chat template rewrites {content[:60]!r}, so named words cannot be located")
        shifts.append((source_start, rendered_end - source_start - content.index(content.strip())))
    mapped = []
    for start, stop in characters:
        shift = next(shift for content_start, shift in shifts if content_start <= start)
        mapped.append((start + shift, stop + shift))
    return mapped


def load_tokenizer(fetched: FetchedModel, start_token: bool | None = None) -> Tokenizer:
    """Load the tokenizer of the model `fetched`, without its weights. `start_token` is as in `load_model`."""
    config = load_pretrained(AutoConfig, fetched).get_text_config()
    return Tokenizer(load_pretrained(AutoTokenizer, fetched), config, start_token)
