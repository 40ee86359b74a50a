"""What a frozen part of a model gave, kept on disk for later epochs and runs.

A file is named by all that decides its bits, so a result never depends on what the disk holds. It serves CPUs only:
a GPU computes these outputs about as fast as a disk returns them.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from nlpexp.data.code import package_digest
from nlpexp.errors import RunError
from nlpexp.io.files import staged

log = logging.getLogger(__name__)

FILES = "[0-9a-f]" * 32 + ".safetensors"
LOOK_EVERY = 0.125  # of the budget: other runs fill the folder too

Key = Callable[[Sequence[np.ndarray]], str]


def bytes_of(tensor: Tensor) -> np.ndarray:
    """Of one on the host, flat."""
    return tensor.detach().contiguous().flatten().view(torch.uint8).numpy()


def _checksums(key: str, output: Tensor, places: range) -> Tensor:
    """One for each row, since most reads take a part. Each also shows a row in another place, file or shape."""
    seed = xxhash.xxh3_64_intdigest(repr((key, output.dtype, output.shape[1:])).encode()) >> 1
    rows = zip(places, bytes_of(output).reshape(len(output), -1), strict=True)
    return torch.tensor([xxhash.xxh3_64_intdigest(row.data, seed + place) >> 1 for place, row in rows])


class FrozenPart:
    """Some modules of a model, whose output follows from their input as long as none of their weights trains."""

    def __init__(self, modules: Iterable[nn.Module], config: Any) -> None:
        self.modules, self._config = list(modules), config

    def _weights(self) -> Iterable[Tensor]:
        return (weight for module in self.modules for weight in module.parameters(recurse=False))

    @property
    def trains(self) -> bool:
        return any(weight.requires_grad for weight in self._weights())

    @cached_property
    def _digest(self) -> bytes:
        weights = [xxhash.xxh3_128_digest(bytes_of(weight).data) for weight in self._weights()]
        code = (package_digest(), torch.__version__, transformers.__version__)
        setting = (code, torch.cpu.get_capabilities(), torch.get_num_threads())
        return hashlib.sha256(repr((weights, self._config.to_json_string(), setting)).encode()).digest()

    def key(self, inputs: Sequence[np.ndarray]) -> str:
        """Of its output for these inputs, computed together and in the present precision."""
        precision = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
        facts = repr((precision, [len(part) for part in inputs])).encode()
        return hashlib.sha256(b"".join([self._digest, facts, *(part.tobytes() for part in inputs)])).hexdigest()[:32]


class OutputStore:
    """A folder that processes and runs share. Where it is full, the files that were used longest ago go first."""

    def __init__(self, folder: Path, gigabytes: float, config_key: str) -> None:
        """`config_key` sets its size, and a warning names it."""
        self.folder, self.limit, self._config_key = folder, int(gigabytes * 2**30), config_key
        self.is_usable = self.limit > 0
        self._room = 0
        self._pinned: set[str] = set()
        self._pinned_bytes = 0

    def pin(self, key: str) -> None:
        """This process needs it in every epoch, so it never removes it to make room."""
        self._pinned.add(key)

    def get(self, key: str, compute: Callable[[], Tensor]) -> Tensor:
        if (output := self.read(key)) is None:
            self._write(key, output := compute())
        return output

    def read(self, key: str, rows: slice = slice(None)) -> Tensor | None:
        """None if it is absent or damaged."""
        try:
            with safe_open(self._file(key), "pt") as content:
                output, checksums = content.get_slice("output")[rows].clone(), content.get_tensor("checksums")
            is_sound = torch.equal(checksums[rows], _checksums(key, output, range(len(checksums))[rows]))
            os.utime(self._file(key))
        except (OSError, SafetensorError, ValueError):
            return None
        return output if is_sound else None

    def give_up(self, reason: str) -> None:
        if self.is_usable:
            log.warning("Going on without the cache in %s: %s. See %s", self.folder, reason, self._config_key)
        self.is_usable = False

    def _file(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"

    def _write(self, key: str, output: Tensor) -> None:
        size = output.nbytes + 8 * len(output)
        if self._room < size <= self.limit - self._pinned_bytes:
            self._make_room(size)
        if self.is_usable and size <= self._room:
            self._room -= size
            # Another run may be writing the same file, so each stages under a name of its own.
            try:
                with staged(self._file(f"{os.getpid()}-{key}"), lambda done, _: done.replace(self._file(key))) as file:
                    checksums = _checksums(key, output, range(len(output)))
                    save_file({"output": output.contiguous(), "checksums": checksums}, file)
            except RunError as error:
                self.give_up(f"it cannot be written ({error.__cause__})")
                for pinned in self._pinned:  # if the disk is full, checkpoints need the space more
                    with suppress(OSError):
                        self._file(pinned).unlink()

    def _make_room(self, needed: int) -> None:
        wanted, found = max(needed, int(LOOK_EVERY * self.limit)), []
        for file in self.folder.glob(FILES):
            with suppress(OSError):
                found.append(((facts := file.stat()).st_mtime_ns, facts.st_size, file))
        free = self.limit - sum(size for _, size, _ in found)
        self._pinned_bytes = sum(size for _, size, file in found if file.stem in self._pinned)
        for _, size, file in sorted(found):
            if free < wanted and file.stem not in self._pinned:
                with suppress(OSError):
                    file.unlink()
                    free += size
        self._room = min(free, wanted)
