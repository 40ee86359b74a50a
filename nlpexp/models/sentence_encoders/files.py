"""The files of a checkpoint that transformers neither reads nor downloads."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError
from safetensors.torch import load_file
from torch import Tensor

from nlpexp.errors import ConfigError
from nlpexp.io.files import read_json
from nlpexp.io.reads import note_read

log = logging.getLogger(__name__)

SECONDS = 10

# The cache does not note a mirror's plain 404, and each job of a sweep would ask again.
_ABSENT: set[str] = set()


@dataclass
class SideFiles:
    name: str
    revision: str | None
    unknown: list[str] = field(default_factory=list)
    """Those that are not in the cache, and of which the hub did not say whether they exist."""
    cause: str = ""

    def path(self, name: str) -> Path | None:
        file = Path(self.name, name) if Path(self.name).is_dir() else self._from_hub(name)
        if not isinstance(file, str | Path) or not Path(file).is_file():
            return None
        note_read([Path(file)])
        return Path(file)

    def json(self, name: str) -> Any:
        return read_json(file) if (file := self.path(name)) else None

    def weights(self, folder: str) -> dict[str, Tensor]:
        safe = self.path(f"{folder}/model.safetensors")
        try:
            if safe:
                return load_file(safe)
            if pickled := self.path(f"{folder}/pytorch_model.bin"):
                return torch.load(pickled, "cpu", weights_only=True)
        except Exception as error:  # safetensors, zip and pickle each raise their own
            raise ConfigError(f"The weights in {folder} of {self.name} are damaged. Fetch them again.") from error
        raise ConfigError(f"{self.name} has no weights in {folder}. {self.cause} Check the folder or the network.")

    def say_what_is_unknown(self, *, is_recognised: bool, is_likely: bool) -> None:
        """The model `is_recognised` as a sentence encoder by the files at hand, or `is_likely` one by its looks."""
        problem = f"{self.name}: the cache lacks {', '.join(self.unknown)}, and the hub did not answer ({self.cause})."
        advice = "Run nlpexp check once with a network, which keeps what there is in the cache"
        if is_recognised:
            log.warning("%s Any prompt, dense stage, case or length in them is left out. %s", problem, advice)
        elif is_likely:
            raise ConfigError(
                f"{problem} They say how a sentence encoder is used, and this looks like one. {advice}. Or train it "
                "as a plain encoder, with model.recipe=none."
            )
        else:
            log.warning("%s It is taken to be no sentence encoder. %s, or set model.recipe=none", problem, advice)

    def _from_hub(self, name: str) -> Any:
        if (known := try_to_load_from_cache(self.name, name, revision=self.revision)) is not None:
            return known
        if (url := hf_hub_url(self.name, name, revision=self.revision)) in _ABSENT:
            return None
        if not self.unknown:  # an absent network is waited for once
            try:
                return self._download(name)
            except Exception as error:  # the client passes on those of its HTTP library
                if type(error) in (HfHubHTTPError, RemoteEntryNotFoundError) and _is_not_found(error):
                    _ABSENT.add(url)
                    return None
                self.cause = (str(error).strip() or repr(error)).splitlines()[0]
        self.unknown.append(name)
        return None

    def _download(self, name: str) -> str:
        """Ask once first, since a download keeps trying. That one notes in the cache that a file is absent."""
        with suppress(RemoteEntryNotFoundError):
            get_hf_file_metadata(hf_hub_url(self.name, name, revision=self.revision), timeout=SECONDS)
        return hf_hub_download(self.name, name, revision=self.revision)


def _is_not_found(error: Any) -> bool:
    """A mirror may say so by the status alone."""
    return error.response.status_code == HTTPStatus.NOT_FOUND
