"""`make test-all`: lint and every test, in shards. A shard that was green on the same files is not run again.

python -m tests.shards [SHARD ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RECORDS = ".shards"

# Keep each under ten minutes on two cores. Long tests go first, so that short ones fill the other core to the end.
NAMED = {
    "tasks": ["tests/tasks", "tests/models"],
    "invariance": ["tests/invariance"],
    "launch": ["tests/launch", "tests/studies", "tests/hydra_app"],
    "devices": ["tests/experiments", "tests/devices"],
    "install": ["tests/test_install.py", "tests/test_python_calls.py", "tests/inference", "tests/test_docs.py"],
}
THE_REST = ["tests", *(f"--ignore={path}" for paths in NAMED.values() for path in paths)]
PYTEST = [sys.executable, "-m", "pytest", "-n", "2", "--dist", "worksteal", "-m", "", "--durations=10"]
COMMANDS = {
    "lint": ["make", "--no-print-directory", "lint"],
    "core": [*PYTEST, *THE_REST],
    **{name: [*PYTEST, *paths] for name, paths in NAMED.items()},
}


def git(root, *arguments, **variables):
    return subprocess.check_output(["git", *arguments], cwd=root, env=os.environ | variables, text=True).strip()


def working_tree(root):
    """Git's id for the files as they are, committed or not, without those that it ignores."""
    with tempfile.TemporaryDirectory() as folder:
        index = f"{folder}/index"
        git(root, "read-tree", "HEAD", GIT_INDEX_FILE=index)
        git(root, "add", "--all", GIT_INDEX_FILE=index)
        return git(root, "write-tree", GIT_INDEX_FILE=index)


def run(commands, chosen, root):
    """Run the chosen shards that are not yet green, tell of all, and return whether the chosen ones are green."""
    tree, state = working_tree(root), f"commit {git(root, 'rev-parse', '--short', 'HEAD')}"
    if tree != git(root, "rev-parse", "HEAD^{tree}"):
        state += " with uncommitted changes"
    folder = root / RECORDS / tree
    folder.mkdir(parents=True, exist_ok=True)

    def record(name):
        file = folder / f"{name}.json"
        return json.loads(file.read_text()) if file.exists() else {"result": "not run", "seconds": 0}

    for name in chosen:
        if record(name)["result"] == "green":
            continue
        print(f"\nShard {name}", flush=True)
        started = time.monotonic()
        result = "red" if subprocess.call(commands[name], cwd=root) else "green"
        (folder / f"{name}.json").write_text(json.dumps({"result": result, "seconds": time.monotonic() - started}))
        if working_tree(root) != tree:
            (folder / f"{name}.json").unlink()
            print(f"Files changed while {name} ran, so it counts for neither state. Run it again.")
            break

    records = {name: record(name) for name in commands}
    print(f"\nOn {state}:")
    for name, entry in records.items():
        print(f"  {name:<12}{entry['result']:<8}{entry['seconds'] / 60:5.1f} min")
    green = [name for name, entry in records.items() if entry["result"] == "green"]
    minutes = sum(entry["seconds"] for entry in records.values()) / 60
    print(f"{len(green)} of {len(records)} shards are green, in {minutes:.1f} min.")
    return set(chosen) <= set(green)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - COMMANDS.keys():
        sys.exit(f"There is no shard {', '.join(sorted(unknown))}. The shards are {', '.join(COMMANDS)}.")
    sys.exit(0 if run(COMMANDS, sys.argv[1:] or list(COMMANDS), ROOT) else 1)
