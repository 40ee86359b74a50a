"""The commands that the docs show, on small files of the names they use and with tiny models."""

import re
import shlex
from pathlib import Path

import pytest
import soundfile
import yaml
from omegaconf import OmegaConf

from docs.reference import reference
from nlpexp.cli.arguments import parse_keys
from nlpexp.cli.commands import report, serve
from nlpexp.config.trees import flatten
from tests.support.cases import CASES
from tests.support.commands import Run, succeed, train, write
from tests.support.processes import ROOT
from tests.support.tiny import SAMPLES, tiny
from tests.support.topics import encoder

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
LONG_PAGES = ("results", "sweeps", "export", "generation")
COPIES = {
    "tagging/train.txt": [
        "train.conll",
        "ner.txt",
        *(f"data/{folder}/{name}.txt" for folder in ("conll2003", "cmedqaner") for name in ("train", "dev", "test")),
    ],
    "classification/train.tsv": [
        "first_200.tsv",
        "data/sst2/train.tsv",
        "data/sst2/dev.tsv",
        *(f"data/{n}" for n in ("clue_tnews/train.json", "clue_tnews/dev.json")),
    ],
    "knowledge/dev.txt": ["corpus.txt", "news.txt", "big.txt", "data/medkg_zh/corpus.txt"],
    "knowledge/triples.tsv": ["triples.tsv", "data/medkg_zh/triples.tsv"],
    "knowledge/types.tsv": ["types.tsv", "data/medkg_zh/types.tsv"],
    "generation/dev.jsonl": ["orders.jsonl"],
    "notes/notes.tsv": ["notes.csv"],
    "notes/pairs.tsv": ["pairs.csv"],
}


def commands(page):
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            line = re.sub(r"^(python|torchrun \S+|deepspeed) train\.py", "nlpexp train", line)
            if line.startswith("nlpexp "):
                yield shlex.split(line, comments=True)[1:]


@pytest.fixture
def files(monkeypatch):
    for source, names in COPIES.items():
        for name in names:
            write(name, (SAMPLES / source).read_text())
    clips = [{"audio": str(SAMPLES / f"speech/clips/dev-0{n}.ogg"), "text": "open"} for n in (1, 2)]
    for name in ("clips/train", *(f"data/fsdd/{split}" for split in ("train", "dev", "test"))):
        write(f"{name}.jsonl", clips)
    soundfile.write("interview.mp3", *soundfile.read(clips[0]["audio"]))
    write("reviews.csv", "review,stars\n" + "Fine.,4\nDull.,1\nGood.,4\nPoor.,1\n")
    for split in ("train", "dev"):
        write(f"data/stsb/{split}.tsv", "sentence1\tsentence2\tscore\na\tb\t0.5\nc\td\t4.5\n")
    notes = [
        {"id": f"n{n}", "title": f"Note {n}", "body": "Text.", "tags": "a", "category": "ab"[n % 2]} for n in range(24)
    ]
    write("data/notes_stackexchange/notes.jsonl", notes)
    visits = (f"u{n // 2}\tn{n}\n" for n in range(24))
    write("data/notes_stackexchange/interactions.tsv", "user\tnote\n" + "".join(visits))
    write("data/notes_csl/train.tsv", "".join(f"标题{n}\t摘要\t甲_乙\t物理\t理学\n" for n in range(24)))
    papers = (f"n{n},{2012 + n // 6},{'ab'[n % 2]},Paper {n}\n" for n in range(24))
    write("data/notes_vispub/papers.csv", "Paper DOI,Year,Conference,Paper Title\n" + "".join(papers))
    write("data/notes_vispub/citations.tsv", "citing\tcited\n" + "".join(f"n{n}\tn{n // 2}\n" for n in range(1, 24)))
    for split in ("train", "dev", "test"):
        write(f"data/clinc150/{split}.jsonl", [{"text": f"query {n}", "label": "ab"[n % 2]} for n in range(24)])
    write("data/conll2003_few/10shot-1.txt", "Mira B-PER\nleft O\n")
    write("new.csv", "title\nRye loaf\n")
    write("pairs.jsonl", [{"better": f"good {n}", "worse": f"bad {n}"} for n in range(20)])
    write("ds.json", "{}")
    Path("examples").symlink_to(ROOT / "examples")
    for example in ("preference", "focal"):
        monkeypatch.syspath_prepend(ROOT / "examples" / example)
    monkeypatch.setenv("NLPEXP_DATA", "data")


def assert_composes_as_typed(arguments, keys):
    """The command's jobs hold the values that it gives, and those of the experiment that it names."""
    configs = [dict(flatten(config)) for config in yaml.safe_load_all(succeed("train", *arguments, "--cfg", "job").out)]
    wanted = {}
    if name := keys.get("experiment"):
        settings = yaml.safe_load((ROOT / f"conf/experiment/{name}.yaml").read_text())
        wanted = {key: [value] for key, value in flatten(settings) if key in configs[0]}
    for key, text in keys.items():
        if key in configs[0] and re.fullmatch(r"[\w.,-]+", text):  # not folders, templates or ranges
            wanted[key] = OmegaConf.create(f"[{text}]")
    assert wanted
    for key, values in wanted.items():
        assert {str(config[key]) for config in configs} == set(map(str, values)), key


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=pytest.mark.exhaustive if page.stem in LONG_PAGES else ())
        for page in PAGES
        if list(commands(page)) and page.stem != "tutorial"  # test_install.py runs that one as it stands
    ],
)
def test_commands(page, files):
    for name, *arguments in commands(page):
        keys = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
        case = CASES.get(keys.get("task", "tagging"), CASES["tagging"])
        name_of_model = encoder() if "task.classes" in keys else case.model()  # names alone take a sentence encoder
        model = [] if keys.get("model.name") else [f"model.name={name_of_model}"]
        layers = ["adapter.layers=1"] if "adapter.layers" in keys else []  # a tiny model has two
        # Launchers, sweeps, the server and ONNX have their own tests, so here their keys are only checked.
        if name == "serve":
            assert parse_keys(serve.Keys, name, arguments).runs
        elif name in ("check", "prepare", "doctor"):
            succeed(name, *arguments, *model)
        elif name in ("index", "search", "lm", "runs") or "--cfg" in arguments:
            assert succeed(name, *arguments).out
        elif name == "suspects":
            succeed("check", *(item for item in arguments if not item.startswith("output=")), *model)
        elif name == "train" and ("-m" in arguments or "dataset.folds" in keys):
            assert_composes_as_typed(arguments, keys)
        elif name == "train" and {"launcher", "export"} & keys.keys():
            succeed("check", *arguments, *model, *layers)
        elif {"task.label_words", "experiment"} & keys.keys():  # these fit only their own model
            assert_composes_as_typed(arguments, keys)
        elif name == "train":
            succeed(name, *arguments, *model, *case.usual, "trainer.max_steps=1", *layers)
        elif name == "report" and "runs" in keys:
            for folder in parse_keys(report.Keys, name, arguments).runs:
                train(f"run_dir={folder}")
            assert succeed(name, *arguments).out
        else:
            if not Path(folder := keys.get("run") or keys["sweep"]).exists():
                train(f"run_dir={folder}")
            succeed(name, *(item for item in arguments if not item.startswith(("nproc=", "baseline=", "names="))))
            assert Path(keys.get("output", f"{folder}/report.html")).exists()


def test_own_task_learns(files):
    keys = ("--config-dir", "examples/preference/conf", "task=preference", "dataset.train=pairs.jsonl", "run_dir=run")
    succeed(
        "train", *keys, f"model.name={tiny()}", "trainer.max_steps=20", "optimizer.lr=1e-2", "dataset.dev_share=0.1"
    )
    losses = Run("run").column("loss")
    assert losses[-1] < losses[0] / 2
    assert Run("run").metrics["dev"]["accuracy"] == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]+`", "", page.read_text())
    for target, heading in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        file = page.parent / (target or page.name)
        assert file.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", file.read_text()) if heading else []
        assert not heading or heading in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings], (
            heading
        )


def test_the_python_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text() == reference(), "run make reference"
