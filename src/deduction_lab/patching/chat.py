"""Rendering of prompts with a tokenizer's chat template, up to the point where the answer begins."""

import inspect
import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from jinja2 import TemplateError

from deduction_lab.errors import InputError, get_first_line
from deduction_lab.patching.prompt_cells import Messages

# Some templates write today's date, which would change the results from day to day.
_TEMPLATE_DATE = date(2025, 1, 1)
# The variables by which model families switch reasoning off.
_THINKING_OFF = {"enable_thinking": False, "thinking": False, "thinking_budget": 0}
# A final marker such as `<think>`, `<seed:think>`, `[THINK]` or `<|START_THINKING|>`.
_FINAL_MARKER = re.compile(
    r"([<\[◁])([\w|:/▁]*(?:think|thought|reason)[\w|:▁]*)([>\]▷])(\s*)\Z", re.IGNORECASE
)
_NOT_OPENING = re.compile(r"/|end|close|stop|(?<![a-z])no", re.IGNORECASE)
# gpt-oss reasons unless its turn is opened in the final channel.
_HARMONY_TURN, _HARMONY_FINAL = "<|start|>assistant", "<|channel|>final<|message|>"


class ChatTemplate:
    def __init__(self, tokenizer: Any, options: Mapping[str, Any]) -> None:
        """Raises InputError if `tokenizer` has no chat template, or the template does not use a key of `options`."""
        if not tokenizer.chat_template:
            raise InputError(
                f"`chat` is true, but the tokenizer of `{tokenizer.name_or_path}` has no chat template"
            )
        self._source: str = tokenizer.get_chat_template(tools=options.get("tools"))
        reserved = set(inspect.signature(tokenizer.apply_chat_template).parameters) - {"tools", "documents"}
        for key in options:
            if key in {*reserved, "messages"} or not (
                key in _THINKING_OFF or re.search(rf"\b{re.escape(key)}\b", self._source)
            ):
                raise InputError(
                    f"`chat_options` has `{key}`, which is no variable that can be set in the chat template of "
                    f"`{tokenizer.name_or_path}`"
                )
        self._tokenizer, self._is_thinking = tokenizer, any(options.get(key) for key in _THINKING_OFF)
        switches = {"enable_thinking": True, "thinking": True} if self._is_thinking else _THINKING_OFF
        self._options = {"strftime_now": _TEMPLATE_DATE.strftime, **switches, **options}

    def render_prompt(self, prompt: str | Messages) -> str:
        """Return `prompt` in the template, with the assistant's turn open. Text becomes the user's turn.

        A final assistant message is continued. Raises InputError if the template rejects the messages.
        """
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        is_prefilled = messages[-1]["role"] == "assistant"
        try:
            text = self._tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=not is_prefilled,
                continue_final_message=is_prefilled,
                **self._options,
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"the chat template rejects the prompt: {get_first_line(error)}") from None
        return text if is_prefilled or self._is_thinking else self._close_thinking(text)

    def _close_thinking(self, text: str) -> str:
        """Close a reasoning block that the template opens whatever its options are."""
        if text.endswith(_HARMONY_TURN) and _HARMONY_FINAL in self._source:
            return text + _HARMONY_FINAL
        marker = _FINAL_MARKER.search(text[-80:])
        if not marker or _NOT_OPENING.search(marker[2]):
            return text
        opening, name, closing, space = marker.groups()
        if "START" in name:
            return f"{text}{opening}{name.replace('START', 'END')}{closing}"
        if "|" in name:
            raise InputError(
                f"the chat template ends in {marker[0]!r}, so the next token would begin the model's reasoning and "
                "not its answer. End each prompt with an assistant message that closes the reasoning, or set "
                "`chat_options: {enable_thinking: true}` to score that token"
            )
        return f"{text}{space}{opening}/{name}{closing}{space * 2}"
