"""The first import of the process that jobs are forked from. Collecting would only slow its other imports down."""

import gc

gc.disable()
