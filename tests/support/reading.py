"""Reads a file as a task would."""

from hypothesis import strategies as st

from nlpexp.data.findings import Findings
from nlpexp.data.sources import Files
from nlpexp.tasks.classification import Classification
from nlpexp.tasks.reader import Reader
from nlpexp.tasks.tagging import Tagging
from nlpexp.tasks.tagging.schemes import BIO


def read(task, path, **options):
    """The records and their findings, under today's defaults."""
    source, findings = Files(train=path, **{"header": "auto", "offsets": "auto"} | options), Findings()
    found = list(Reader.of(task, source).read(source.tables("train", task.fields), findings, strict=True))
    task.survey(found, findings)
    return found, "\n".join(map(str, findings.entries()))


def records(task, path, **options):
    return read(task, path, **options)[0]


def sentences(path, **options):
    return [(record.tokens, record.tags) for record in records(Tagging(), path, **options)]


def texts(path, **options):
    return [(record.text, record.label) for record in records(Classification(empty_lists="auto"), path, **options)]


TWO = [(["Mira", "left"], ["B-PER", "O"]), (["Oslo"], ["B-LOC"])]

WORDS = st.text("ab#=-青\u3000\u200b\u2028'\"", min_size=1, max_size=4).map("w{}".format)
SENTENCES = st.lists(st.lists(st.tuples(WORDS, st.sampled_from(["O", "B-X", "I-X"])), min_size=1), min_size=1)


def found(path, **options):
    return [
        [("".join(tokens[start:end]), kind) for kind, start, end in BIO.spans(tags)]
        for tokens, tags in sentences(path, **options)
    ]
