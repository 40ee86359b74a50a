"""The last import of the process that jobs are forked from: it loads their tokenizer, which starts no thread."""

import gc
import json
import os
from contextlib import suppress

from nlpexp.models.pretrained import Pretrained
from nlpexp.models.process_state import preserving_process_state
from nlpexp.studies.pool import MODEL

# The sweep's checks tell what is wrong with a model.
with suppress(Exception), preserving_process_state():
    Pretrained(**json.loads(os.environ[MODEL])).warm_up()
gc.freeze()  # or the sweep's end would wait for a last collection here
