"""Models of the sentence-transformers library, used as their files say."""
