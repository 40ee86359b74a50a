"""An exported recogniser, used without nlpexp."""
