"""What nlpexp adds to transformers' `generate`, for every task that writes."""
