"""An exported model of notes, used without nlpexp."""
