"""What a tagger learns from sentences without tags, and from a lexicon in place of tagged ones."""
