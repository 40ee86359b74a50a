from pathlib import Path

import flair
from flair.data import Corpus, Sentence, get_spans_from_bio
from flair.embeddings import TransformerWordEmbeddings
from flair.models import SequenceTagger
from flair.trainers import ModelTrainer

from experiments.compare.trained import Trained
from experiments.defaults.works import Rows


def _tags(sentence: Sentence) -> list[str]:
    tags = ["O"] * len(sentence)
    for span in sentence.get_spans("ner"):
        for number, word in enumerate(span):
            tags[word.idx - 1] = f"{'I' if number else 'B'}-{span.tag}"
    return tags


def fine_tuned(rows: Rows, base: str, folder: Path) -> Trained:
    """A linear head on the transformer, with the defaults of `fine_tune`: ten epochs of all rows, in batches of 4."""
    flair.set_seed(1)
    sentences = [Sentence(row["tokens"]) for row in rows]
    for sentence, row in zip(sentences, rows, strict=True):
        for words, _, kind in get_spans_from_bio(list(row["tags"])):
            sentence[words[0] : words[-1] + 1].add_label("ner", kind)
    corpus = Corpus(train=sentences, sample_missing_splits=False)
    tagger = SequenceTagger(
        embeddings=TransformerWordEmbeddings(base, layers="-1", subtoken_pooling="first", fine_tune=True),
        tag_dictionary=corpus.make_label_dictionary("ner", add_unk=False),
        tag_type="ner",
        use_crf=False,
        use_rnn=False,
        reproject_embeddings=False,
    )
    ModelTrainer(tagger, corpus).fine_tune(folder / "work")
    tagger.eval()

    def predict(inputs: list[list[str]]) -> list[list[str]]:
        tagger.predict(found := [Sentence(words) for words in inputs])
        return [_tags(sentence) for sentence in found]

    return Trained(predict, lambda: (folder / "work/final-model.pt").stat().st_size)
