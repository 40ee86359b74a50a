"""nlpexp from a script or a notebook: what `nlpexp.train` and `nlpexp.sweep` do and return."""
