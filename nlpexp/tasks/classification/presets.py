"""Plugin-tuning's label words for GLUE (Zhou et al., COLING 2022), as entries of RoBERTa's vocabulary.

Each stands under GLUE's class number and, where the files spell it out, its name. The published SST-2 table gives
`great` to the negative class; here it is the right way round.
"""

from nlpexp.tasks.label_words import WordMap

PRESETS: dict[str, WordMap] = {
    "cola": {"0": "wrong", "1": "correct"},
    "sst2": {"0": "Ġterrible", "1": "Ġgreat"},
    "mrpc": {"0": "Ġdifferent", "1": "Ġsimilar"},
    "qqp": {"0": "Ġmixed", "1": "Ġtwo"},
    "rte": {"0": "ĠYes", "1": "Ġ??", "entailment": "ĠYes", "not_entailment": "Ġ??"},
    "qnli": {"0": "ĠIn", "1": "Ġ??", "entailment": "ĠIn", "not_entailment": "Ġ??"},
    "mnli": {"0": "ĠâĢĶ", "1": "âĢĭ", "2": "Ġlol", "entailment": "ĠâĢĶ", "neutral": "âĢĭ", "contradiction": "Ġlol"},
}
