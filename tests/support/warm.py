"""What the fork server does once, so that no forked command has to: imports, and Hydra's and jieba's first use.

The server ignores an ImportError here, so tests/test_suite.py checks that there is none.
"""

import gc
import importlib

from nlpexp.config import nodes
from nlpexp.config.compose import compose, groups
from nlpexp.data.language import chinese_words

MODULES = [
    "nlpexp.cli.commands.train",
    "nlpexp.runs.training",
    "nlpexp.training.engines.fsdp",
    "nlpexp.training.engines.zero",
    *(f"transformers.models.{name}.modeling_{name}" for name in ("bert", "roberta", "wav2vec2", "llama")),
    "peft.utils.transformers_weight_conversion",
    "datasets",
    "pytest",
    "jiwer",
    "rouge_score.rouge_scorer",
    "sklearn.metrics",
    "sklearn.svm",
    "torch._inductor.compile_fx",
    "torch._functorch.partitioners",
    "networkx",
]

gc.disable()
for name in MODULES:
    importlib.import_module(name)
for task in groups()["task"]:
    nodes.validate(compose([f"task={task}"]))
chinese_words("北京")
gc.freeze()
gc.enable()
