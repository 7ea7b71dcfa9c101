"""Models as directories on disk: fetched once, at a known revision, and never as pickles or code."""

import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from deduction_lab.errors import InputError, diagnose_full_disk, get_first_line

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
_REQUIRED_FILES = ["config.json", "tokenizer_config.json"]
_FILES = ["*.safetensors", *_SMALL_FILES]
# `poll` takes its timeout in milliseconds as a C int, and the hub's client overflows on a longer one.
_MAX_TIMEOUT_SECONDS = (2**31 - 1) // 1000


class FetchedModel(NamedTuple):
    name: str
    folder: str  # A stored key.
    revision: str

    def write(self, path: str | Path) -> None:
        Path(path).write_text(json.dumps(self._asdict(), indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, path: str | Path) -> "FetchedModel":
        fetched = cls(**json.loads(Path(path).read_bytes()))
        if not Path(fetched.folder).is_dir():
            raise InputError(
                f"model `{fetched.name}` is no longer in {fetched.folder}; delete {path} to fetch it again"
            )
        return fetched


def list_model_files(name: str) -> list[Path]:
    """Return the files of the local model `name`; none for a hub name."""
    return sorted(file for pattern in _FILES for file in Path(name).expanduser().glob(pattern))


@contextmanager
def wrap_load_errors(name: str) -> Iterator[None]:
    """Convert any exception in this block into a one-line InputError that names the model `name`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot load model `{name}`: {get_first_line(error)}") from None


@contextmanager
def _hide_hub_progress_bars() -> Iterator[None]:
    """Disable the hub's progress bars in this block, unless stderr is a terminal."""
    from huggingface_hub import utils

    should_hide = not utils.are_progress_bars_disabled() and not (sys.stderr and sys.stderr.isatty())
    if should_hide:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        if should_hide:
            utils.enable_progress_bars()


@_hide_hub_progress_bars()
def _download_snapshot(name: str, revision: str | None) -> Path:
    """Download only the weights that transformers reads: some repositories hold a second copy in another layout."""
    from huggingface_hub import constants, snapshot_download  # Building the job graph imports this module.
    from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    try:
        try:
            snapshot = snapshot_download(
                name, revision=revision, allow_patterns=_SMALL_FILES, ignore_patterns="*/*"
            )
        except LocalEntryNotFoundError as error:
            # The hub is unreachable. A cache that transformers filled lacks files such as LICENSE.txt.
            try:
                snapshot = snapshot_download(
                    name, revision=revision, allow_patterns=_REQUIRED_FILES, local_files_only=True
                )
            except LocalEntryNotFoundError:
                raise error from None
        directory = Path(snapshot)
        index = directory / "model.safetensors.index.json"
        shards = (
            json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ["model.safetensors"]
        )
        return Path(snapshot_download(name, revision=directory.name, allow_patterns=sorted(set(shards))))
    except GatedRepoError:
        raise InputError(
            f"cannot load model `{name}`: it is gated. Accept its terms at https://huggingface.co/{name}, "
            "then log in with `hf auth login`"
        ) from None
    except Exception as error:
        if message := diagnose_full_disk(error):
            raise InputError(f"cannot download model `{name}`: {message}") from None
        raise InputError(
            f"cannot load model `{name}`: it is not a local directory, and the hub did not supply it "
            f"({get_first_line(error)})"
        ) from None


def fetch_model(name: str, revision: str | None = None) -> FetchedModel:
    """Return the local directory `name`, or else the hub's model at `revision`, downloaded if it is not cached.

    Raises InputError if the model is unavailable, has an adapter or no safetensors, or is local with a `revision`.
    """
    directory = Path(name).expanduser()
    if directory.is_dir():
        if revision:
            raise InputError(
                f"cannot load model `{name}` at `revision` {revision!r}: a local directory has no revisions. "
                "Remove `revision`, or give the model's name on the hub"
            )
        files = sorted(
            (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in list_model_files(name)
        )
        fetched = FetchedModel(
            name, str(directory), f"local-{hashlib.sha256(repr(files).encode()).hexdigest()[:16]}"
        )
    else:
        directory = _download_snapshot(name, revision)
        fetched = FetchedModel(name, str(directory), directory.name)
    if any(directory.glob("adapter_config.json")) or any(directory.glob("adapter_model.*")):
        raise InputError(
            f"cannot load model `{name}`: it holds a PEFT adapter, which would be ignored. "
            "Merge the adapter into the weights with `merge_and_unload()`, and save or pass the result"
        )
    if not any(directory.glob("*.safetensors")):
        raise InputError(
            f"cannot load model `{name}`: it has no .safetensors weights, and pickles are not loaded"
        )
    return fetched


def load_pretrained(loader: Any, fetched: FetchedModel, **options: Any) -> Any:
    """Return `loader.from_pretrained` on the files of `fetched`, offline, with `options`. Raises InputError."""
    from transformers.utils.logging import set_tqdm_hook

    # `disable=None` makes tqdm draw only on a terminal.
    previous_hook = set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **{"disable": None, **kwargs}))
    try:
        with wrap_load_errors(fetched.name):
            return loader.from_pretrained(
                fetched.folder, local_files_only=True, trust_remote_code=False, **options
            )
    finally:
        set_tqdm_hook(previous_hook)
