"""A tagger outside nlpexp: its weights for plain transformers, its example and its README."""
