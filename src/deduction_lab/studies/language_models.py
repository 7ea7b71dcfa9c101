"""A language model as the input of a cached stage: identified by its revision, and fetched once."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field, JsonValue

from deduction_lab.patching.choices import WeightType
from deduction_lab.patching.hub import FetchedModel, fetch_model, list_model_files
from deduction_lab.section import Section
from deduction_lab.storage.cache import Input, InputChangedError, UnknownKeyError
from deduction_lab.storage.checksums import compute_checksum, hash_data
from deduction_lab.storage.provenance import read_json, write_json

MODEL_RECORD = "data/generated/models/{model}.json"
# Millions of parameters, for a job's memory before the model is fetched. Others are measured once they are.
GPT2_SIZES = {"gpt2": 124, "gpt2-medium": 355, "gpt2-large": 774, "gpt2-xl": 1558}
_DEFAULT_SIZE = 500
# The values of `model_type` that every release has patched alike. The first engine got some others wrong, such as
# those with gated heads or a dense MLP beside experts, so their cache keys differ. Never change this set.
_FIRST_ENGINE_TYPES = {
    *(
        "gpt2",
        "gpt_neox",
        "gptj",
        "gpt_oss",
        "opt",
        "bloom",
        "llama",
        "mistral",
        "olmo2",
        "smollm3",
        "granite",
    ),
    *("qwen2", "qwen3", "qwen3_moe", "gemma", "gemma2", "gemma3", "gemma3_text", "phi", "phi3"),
}


class Loading(Section):
    """Keyword arguments of `load_model`. A new one needs a default that keeps the old numbers."""

    start_token: bool | None = None
    answer_space: bool | None = None
    chat: bool = False
    chat_options: dict[str, JsonValue] = Field(default_factory=dict)
    dtype: WeightType = "float32"
    precision: Literal["auto", "float32"] = "auto"


@dataclass(frozen=True)
class LanguageModel(Input):
    """A hub name or a local directory, and the revision that the settings of `preset` request."""

    preset: str
    name: str
    requested_revision: str | None = None

    @cached_property
    def slug(self) -> str:
        """The model's name in file names."""
        flat_name = "--".join(Path(self.name).parts)
        slug = re.sub(r"[^A-Za-z0-9._-]+", "-", flat_name).strip(".-")[-60:]
        if self.requested_revision or slug != flat_name or self.name != Path(self.name).as_posix():
            slug += "-" + hashlib.sha256(f"{self.name}@{self.requested_revision}".encode()).hexdigest()[:8]
        return slug

    @property
    def record_path(self) -> Path:
        """The file that says where the model is on this machine."""
        return Path(MODEL_RECORD.format(model=self.slug))

    @property
    def _pin_path(self) -> Path:
        """The file with the revision in use. It is kept with the results, so that a copy of them needs no model."""
        return Path("results", self.preset, "models", f"{self.slug}.json")

    @cached_property
    def revision(self) -> str:
        """A hash of a local model's files, or the hub revision that was first fetched."""
        return self._find_revision()

    def _find_revision(self) -> str:
        if files := list_model_files(self.name):
            return f"local-{hash_data({file.name: compute_checksum(file) for file in files})}"
        if revision := (read_json(self._pin_path) or read_json(self.record_path)).get("revision"):
            return str(revision)
        raise UnknownKeyError(self.name)

    @cached_property
    def model_type(self) -> str:
        """The `model_type` in the model's config.json. Raises `UnknownKeyError` if only fetching it can tell."""
        if list_model_files(self.name):
            directory = self.name
        elif self.name.removeprefix("openai-community/") in GPT2_SIZES:
            return "gpt2"
        elif "model_type" in (pin := read_json(self._pin_path)):
            return str(pin["model_type"])
        elif self.is_fetched():
            directory = read_json(self.record_path)["folder"]
        else:
            raise UnknownKeyError(self.name)
        return str(read_json(Path(directory, "config.json").expanduser()).get("model_type", ""))

    def describe(self) -> str:
        return self.revision if self.model_type in _FIRST_ENGINE_TYPES else f"{self.revision}+engine2"

    def verify(self) -> None:
        if list_model_files(self.name):
            # An earlier release may have written the record of a directory that is now refused.
            fetch_model(self.name, self.requested_revision)
        if not self.revision == self._find_revision() == FetchedModel.read(self.record_path).revision:
            raise InputChangedError(f"model `{self.name}`")

    def is_fetched(self) -> bool:
        """Return whether the revision in use is on this machine."""
        record = read_json(self.record_path)
        return bool(record) and Path(record["folder"]).is_dir() and record["revision"] == self.revision

    def pin_revision(self) -> None:
        """Record the revision and the model type in the preset's directory, so that later runs keep to them."""
        pin = {"name": self.name, "revision": self.revision, "model_type": self.model_type}
        if read_json(self._pin_path) != pin:
            write_json(self._pin_path, pin)

    def fetch_files(self) -> None:
        """Download the model unless it is on disk, and write its record. Raises `InputError` if that fails."""
        if list_model_files(self.name):
            fetched = fetch_model(self.name, self.requested_revision)._replace(revision=self.revision)
        else:
            pinned = read_json(self._pin_path) or read_json(self.record_path)
            fetched = fetch_model(self.name, pinned.get("revision", self.requested_revision))
        write_json(self.record_path, fetched._asdict())
        self.pin_revision()

    def estimate_size(self) -> float:
        """Return the number of parameters, in millions."""
        size: float = GPT2_SIZES.get(Path(self.name).name, 0)
        if not size and (directory := read_json(self.record_path).get("folder")):
            # Two bytes for each parameter, so never an underestimate.
            size = sum(file.stat().st_size for file in Path(directory).glob("*.safetensors")) / 2e6
        return size or _DEFAULT_SIZE
