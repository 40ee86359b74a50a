"""Train from a checkout: `python train.py task=tagging adapter=prefix`. The same as `nlpexp train`.

Its `@hydra.main` is in `nlpexp/studies/application.py`.
"""

from nlpexp.cli.main import train

if __name__ == "__main__":
    train()
