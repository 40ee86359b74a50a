"""An exported encoder, used without nlpexp."""
