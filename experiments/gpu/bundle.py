"""Gather, as wheels, what a usual GPU host lacks: `make gpu-bundle`. It needs the network, and the host does not."""

import argparse
import importlib.metadata
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from experiments.gpu.__main__ import BUNDLE
from nlpexp.runs.installation import requirements

LIMIT = 64 * 2**20
# What such a host has, and the large packages that come with those.
ON_HOST = {
    *("torch", "transformers", "peft", "pyarrow", "pandas", "scikit-learn", "scipy", "rich"),
    *("numpy", "safetensors", "huggingface-hub", "setuptools"),
}


def missing_there() -> list[importlib.metadata.Distribution]:
    """As they are installed here, with all that they need in turn."""
    listed, found = requirements(), {}
    waiting = [*listed[""], *listed["deepspeed"]]
    while waiting:
        wanted = waiting.pop()
        if (name := canonicalize_name(wanted.name)) not in ON_HOST and name not in found:
            found[name] = importlib.metadata.distribution(name)
            for own in map(Requirement, found[name].requires or ()):
                if not own.marker or any(own.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)):
                    waiting.append(own)
    return list(found.values())


def pip(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the host's version")
    parser.add_argument("--machine", default="x86_64", help="what `uname -m` prints there")
    options = parser.parse_args()
    pure, compiled = [], []
    for own in missing_there():
        (pure if "-none-any" in (own.read_text("WHEEL") or "") else compiled).append(f"{own.name}=={own.version}")
    platforms = [f"--platform=manylinux{glibc}_{options.machine}" for glibc in ("2014", "_2_17", "_2_24", "_2_28")]
    with tempfile.TemporaryDirectory() as folder:
        pip("wheel", f"--wheel-dir={folder}", *pure)  # some are published as source alone
        pip("download", f"--dest={folder}", f"--python-version={options.python}", *platforms, *compiled)
        wheels = {wheel.name: wheel.read_bytes() for wheel in Path(folder).glob("*.whl")}
    if (size := sum(map(len, wheels.values()))) > LIMIT:
        raise SystemExit(f"The wheels take {size / 2**20:.0f} MiB, and {LIMIT / 2**20:.0f} are allowed.")
    BUNDLE.mkdir(exist_ok=True)
    listing = BUNDLE / "wheels.txt"
    for name in listing.read_text().split() if listing.exists() else ():  # of an earlier bundle
        (BUNDLE / Path(name).name).unlink(missing_ok=True)
    listing.write_text("\n".join(sorted(wheels)) + "\n")
    for name, content in wheels.items():
        (BUNDLE / name).write_bytes(content)
    print(f"{BUNDLE.name}/ holds {len(wheels)} wheels, {size / 2**20:.0f} MiB. Copy the checkout with it to the host.")


if __name__ == "__main__":
    main()
