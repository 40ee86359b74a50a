"""The two ways to embed and label a note: a causal model writes its answers, and an encoder chooses them."""
