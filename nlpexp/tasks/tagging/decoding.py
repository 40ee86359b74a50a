"""The most probable valid sequence of BIO tags."""

from collections.abc import Collection, Sequence

import numpy as np


class Viterbi:
    """`I-X` may only follow `B-X` or `I-X`. Spans of a type in `merging` cannot touch, as the tags could not say so."""

    def __init__(self, labels: Sequence[str], merging: Collection[str] = ()) -> None:
        def may_follow(before: str, label: str) -> bool:
            continues = before != "O" and before[2:] == label[2:]
            return continues if label[0] == "I" else not (label[0] == "B" and continues and label[2:] in merging)

        self.steps = np.where([[may_follow(before, label) for label in labels] for before in labels], 0, -np.inf)
        self.first = np.where([may_follow("O", label) for label in labels], 0, -np.inf)

    def __call__(self, scores: np.ndarray) -> list[int]:
        """[words, labels] log-probabilities to a label index for each word."""
        if not len(scores):
            return []
        best, origins = self.first + scores[0], []
        for row in scores[1:]:
            paths = best[:, None] + self.steps
            origins.append(paths.argmax(0))
            best = paths.max(0) + row
        path = [int(best.argmax())]
        for origin in reversed(origins):
            path.append(int(origin[path[-1]]))
        return path[::-1]
