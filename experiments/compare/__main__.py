"""nlpexp's defaults against the tools that people would pick: `make compare [ARGS="--only WORK --tools NAME"]`.

Each tool has an environment of its own, the same rows, one thread, and the base model that nlpexp chose.
The same command resumes, and tabulates all turns so far. After a change of code, delete nlpexp's turns from
`sweeps/compare`.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from experiments.compare.turn import read
from experiments.defaults.works import WORKS, Rows, Work
from nlpexp.config.compose import slug
from nlpexp.config.plan import Plan
from nlpexp.io.escaping import markdown_table
from nlpexp.tasks.tagging.schemes import Scheme
from nlpexp.tasks.tagging.scoring import score_tags

HOME = Path("sweeps/compare")
COMPARED = ("tweet_emotion", "sib200 en", "crossner literature", "conll2002_nl")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


@dataclass(frozen=True)
class Tool:
    name: str
    module: str
    """In `tools/`. Tools of one module share an environment."""
    recipe: str
    """The module's function that trains."""
    task: str | None = None
    packages: tuple[str, ...] = ()


MODEL2VEC = ("model2vec[distill,train]==0.13.0", "scikit-learn")
SPACY = ("spacy==3.8.21", "spacy-transformers==2.0.3")
OURS = Tool("nlpexp", "ours", "defaults")
TOOLS = [
    OURS,
    Tool("nlpexp, the model alone", "ours", "model_alone"),
    Tool("SetFit", "with_setfit", "contrastive", "classification", ("setfit==1.2.0",)),
    Tool("model2vec", "with_model2vec", "own_head", "classification", MODEL2VEC),
    Tool("model2vec, linear head", "with_model2vec", "linear_head", "classification", MODEL2VEC),
    Tool("spaCy", "with_spacy", "for_a_cpu", "tagging", SPACY),
    Tool("spaCy, transformer", "with_spacy", "on_a_transformer", "tagging", SPACY),
    Tool("flair", "with_flair", "fine_tuned", "tagging", ("flair==0.15.1",)),
]


def python_of(tool: Tool) -> Path:
    if not tool.packages:
        return Path(sys.executable)
    folder = HOME / "environments" / tool.module
    python, installed = folder / "bin/python", folder / "installed"
    if not installed.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        # torch goes first, so that all tools compute with the same build.
        subprocess.run([python, "-m", "pip", "install", "-q", "-c", "constraints.txt", "torch"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *tool.packages], check=True)
        installed.touch()
    return python


def take_turn(tool: Tool, home: Path) -> None:
    if not (folder := home / slug(tool.name)).joinpath("turn.json").exists():
        base = "auto" if tool.module == OURS.module else Plan.read(home / slug(OURS.name) / "run").get("model.name")
        command = [python_of(tool), "-m", "experiments.compare.turn", tool.module, tool.recipe, base, folder]
        subprocess.run(command, check=True, env=os.environ | ONE_THREAD)


def score(work: Work, test: Rows, answers: list[Any]) -> float:
    """One scorer for all tools."""
    if work.task == "tagging":
        return score_tags(Scheme("BIO"), [row["tags"] for row in test], answers)["f1"]
    return sum(str(row["label"]) == str(answer) for row, answer in zip(test, answers, strict=True)) / len(test)


def lines_of(work: Work) -> Iterator[list[str]]:
    home = HOME / slug(work.name)
    for tool in TOOLS:
        if (record := home / slug(tool.name) / "turn.json").exists():
            turn = json.loads(record.read_text(encoding="utf-8"))
            test = read(home / "test.jsonl")
            figures = (f"{turn[key]:,.0f}" for key in ("seconds", "texts_a_second", "megabytes"))
            yield [work.name, tool.name, f"{work.metric} {score(work, test, turn['answers']):.3f}", *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=COMPARED, default=COMPARED)
    parser.add_argument("--tools", nargs="+", choices=[tool.name for tool in TOOLS])
    options = parser.parse_args()
    works = [work for work in WORKS if work.name in COMPARED]
    for work in (work for work in works if work.name in options.only):
        work.write(home := HOME / slug(work.name), "test")
        for tool in TOOLS:
            is_wanted = tool is OURS or not options.tools or tool.name in options.tools
            if is_wanted and tool.task in (None, work.task):
                take_turn(tool, home)
    head = ["Work", "Tool", "Score", "Seconds to train", "Texts a second", "MB"]
    table = markdown_table([head, *(line for work in works for line in lines_of(work))])
    print(text := f"# Against other tools\n\n{table}\n")
    Path(__file__).with_name("results.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
