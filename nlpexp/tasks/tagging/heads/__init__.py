"""The values of tagging's `task.head`."""

from typing import Any

from nlpexp.tasks.tagging.heads.linear import LinearHead
from nlpexp.tasks.tagging.heads.spans import SpanHead
from nlpexp.tasks.tagging.heads.words import LabelWordsHead

# Until the plan has chosen, `auto` stands as the head that takes every key.
HEADS: dict[str, Any] = {"auto": LabelWordsHead, "label_words": LabelWordsHead, "linear": LinearHead, "spans": SpanHead}
