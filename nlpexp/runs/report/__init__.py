"""The report on one run or many, from their folders alone. Nothing here imports torch."""
