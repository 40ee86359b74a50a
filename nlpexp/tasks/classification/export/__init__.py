"""An exported classifier, used without nlpexp."""
