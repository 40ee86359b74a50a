"""What tiny random models cannot show. These download their checkpoints."""

import pytest
import transformers

from nlpexp.tasks.classification.label_words import PRESETS as SENTENCE_WORDS
from nlpexp.tasks.label_words import require_distinct, token_ids
from nlpexp.tasks.tagging.presets import PRESETS as TAG_WORDS
from tests.support.commands import train, write

pytestmark = pytest.mark.download

MODEL = "distilbert/distilroberta-base"


def test_published_label_words_are_distinct_vocabulary_entries():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    for table in (*TAG_WORDS.values(), *SENTENCE_WORDS.values()):
        assert set(table.values()) <= tokenizer.get_vocab().keys()
    for table in TAG_WORDS.values():
        require_distinct({label: token_ids(label, [word], tokenizer) for label, word in table.items()}, tokenizer)


@pytest.mark.parametrize(("words", "least"), [("sst2", 6), ("auto", 5)])
def test_untuned_label_words_already_tell_sentiment(words, least):
    reviews = {
        1: ["I loved every minute of it.", "A warm, funny and beautifully acted film.", "What a delight!"],
        0: ["I hated every minute of it.", "A dull, ugly and badly acted mess.", "What a waste of money!"],
    }
    path = write("a.jsonl", [{"text": text, "label": label} for label, texts in reviews.items() for text in texts])
    data = ("task=classification", "dataset=files", f"dataset.train={path}", f"dataset.dev={path}")
    head = ("task.head=label_words", f"task.label_words={words}", "task.template={text} It was {mask}.")
    assert train(*data, *head, f"model.name={MODEL}", "trainer.max_steps=0").metrics["dev"]["accuracy"] >= least / 6
