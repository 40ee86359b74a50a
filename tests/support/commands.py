"""Runs commands in the test's own process, and reads what they leave."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import load_file

from nlpexp.cli.main import run
from tests.support.tiny import tiny


@dataclass
class Result:
    status: int
    out: str
    err: str


def command(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = run([str(item) for item in arguments])
    return Result(status, out.getvalue(), err.getvalue())


def succeed(*arguments):
    result = command(*arguments)
    assert result.status == 0, result.err
    return result


def refusal(*arguments):
    """The message of a command that must end as a user's mistake does."""
    result = command(*arguments)
    assert result.status == 2, result
    assert "Traceback" not in result.err
    return result.err[result.err.index("error: ") :]


def short(*overrides):
    """Overrides for a two-update run of a tiny model, without baselines. Later ones win."""
    merged = [f"model.name={tiny()}", "trainer.max_steps=2", "run_dir=run", "baselines=false", *map(str, overrides)]
    return list({item.partition("=")[0]: item for item in merged}.values())


def train(*overrides):
    arguments = short(*overrides)
    folder = next(item for item in arguments if item.startswith("run_dir="))[len("run_dir=") :]
    return Run(folder, succeed("train", *arguments))


def check(*overrides):
    """The data report."""
    succeed("check", *short(*overrides), "output=report.json")
    return json.loads(Path("report.json").read_text())


def found(report, split, kind):
    return [entry for entry in report["splits"][split]["findings"] if entry["kind"] == kind]


def write(name, content, encoding="utf-8"):
    """Text, or a list of objects as JSON Lines. Returns the name."""
    if isinstance(content, list):
        content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in content)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode(encoding))
    return str(name)


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").split("\n") if line]


class Run:
    def __init__(self, folder, result=None):
        self.folder, self.result = Path(folder).resolve(), result

    def json(self, name):
        return json.loads((self.folder / name).read_text(encoding="utf-8"))

    @property
    def metrics(self):
        return self.json("metrics.json")

    @property
    def report(self):
        return self.json("data_report.json")

    @property
    def history(self):
        """Without timings."""
        return [{k: v for k, v in row.items() if k != "seconds"} for row in read_rows(self.folder / "history.jsonl")]

    def column(self, name):
        return [row[name] for row in self.history if "lr" in row]

    def predictions(self, split="test"):
        return read_rows(self.folder / "predictions" / f"{split}.jsonl")

    @property
    def weights(self):
        return load_file(self.folder / "model/weights.safetensors")

    @property
    def model_bytes(self):
        files = [path for path in (self.folder / "model").rglob("*") if path.is_file()]
        assert files
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in files}


def unnamed(*overrides):
    return [item for item in short(*overrides) if item != "run_dir=run"]
