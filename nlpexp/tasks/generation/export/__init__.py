"""An exported language model, used without nlpexp."""
