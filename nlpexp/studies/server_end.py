"""The last import of the process that jobs are forked from: it loads their tokenizer, which starts no thread."""

import gc
import json
import os
from contextlib import suppress

from nlpexp.models.guest import as_guest
from nlpexp.models.pretrained import Pretrained
from nlpexp.studies.pool import MODEL

# The sweep's checks tell what is wrong with a model.
with suppress(Exception), as_guest():
    Pretrained(**json.loads(os.environ[MODEL])).warm_up()
gc.freeze()  # or the sweep's end would wait for a last collection here
