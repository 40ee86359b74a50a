"""The most probable valid sequence of BIO tags."""

from collections.abc import Collection, Sequence

import numpy as np

EDGE_PRICE, SWITCH_PRICE = 1.0, 5.0  # in log-probability: between a span and O, and between two types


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
        return best_path(scores, self.steps, self.first)


def best_types(scores: np.ndarray, same_type: np.ndarray) -> list[int]:
    """The same where only types are learned. Label 0 is `O`, and all labels of a type have that type's score.

    Such a tagger has seen few spans, and often wavers inside one, so a change of type has a price.
    """
    is_outside = np.arange(len(same_type)) == 0
    steps = np.where(same_type, 0, np.where(is_outside | is_outside[:, None], -EDGE_PRICE, -SWITCH_PRICE))
    closed = scores.copy()
    closed[-1:] += steps[0]
    return best_path(closed, steps, steps[0])


def best_path(scores: np.ndarray, steps: np.ndarray, first: np.ndarray) -> list[int]:
    if not len(scores):
        return []
    best, origins = first + scores[0], []
    for row in scores[1:]:
        paths = best[:, None] + steps
        origins.append(paths.argmax(0))
        best = paths.max(0) + row
    path = [int(best.argmax())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]
