"""The last import of the process that jobs are forked from: it loads what all of them need, and starts no thread."""

import atexit
import json
import os
from contextlib import suppress
from pathlib import Path

from nlpexp.models.pretrained import Pretrained
from nlpexp.models.process_state import preserving_process_state
from nlpexp.pages.rendering import compile_templates
from nlpexp.runs.report import page
from nlpexp.studies.pool import MODEL

# The sweep's checks tell what is wrong with a model.
with suppress(Exception), preserving_process_state():
    Pretrained(**json.loads(os.environ[MODEL])).warm_up()
compile_templates(Path(page.__file__).parent)
atexit.register(os._exit, 0)  # it holds the sweep's output open, and would take a second to free its modules
