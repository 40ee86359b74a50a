"""`python -m experiments.gpu`: starts the check, with whatever of `gpu-bundle/` this Python lacks.

It imports the standard library alone, since the host may have nothing else that nlpexp needs.
"""

import importlib.metadata
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUNDLE = ROOT / "gpu-bundle"


def unpack_missing(target: Path) -> None:
    for wheel in BUNDLE.glob("*.whl"):
        try:
            importlib.metadata.version(wheel.name.partition("-")[0])
        except importlib.metadata.PackageNotFoundError:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(target)


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="nlpexp-bundle-") as site:
        unpack_missing(Path(site))
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH"), site]))
        variables = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"}
        return subprocess.call([sys.executable, "-m", "experiments.gpu.check", *sys.argv[1:]], env=variables)


if __name__ == "__main__":
    sys.exit(main())
