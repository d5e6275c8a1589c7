"""How good a classifier's answers are."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class ClassScore:
    precision: float
    recall: float
    f1: float
    examples: int


class Cell(NamedTuple):
    """So many examples with one true `label` got one `answer`."""

    label: str
    answer: str
    examples: int


@dataclass(frozen=True)
class Report:
    accuracy: float
    classes: dict[str, ClassScore]
    confusion_cells: list[Cell]
    """Those of the confusion matrix that are not zero."""
    unseen_labels: list[str]
    """Those that training never saw. Their examples count as wrong."""

    @property
    def confusion(self) -> list[list[int]]:
        """A row for each true label and a column for each answer, in the order of `classes`."""
        places = {label: place for place, label in enumerate(self.classes)}
        matrix = [[0] * len(places) for _ in places]
        for label, answer, examples in self.confusion_cells:
            matrix[places[label]][places[answer]] = examples
        return matrix


def compare(labels: Sequence[str], answers: Sequence[str], classes: Sequence[str]) -> Report:
    """`labels` are the true ones, and `classes` those that the model knows."""
    cells, true, said = Counter(zip(labels, answers)), Counter(labels), Counter(answers)
    unseen = sorted(true.keys() - set(classes))
    scores = {}
    for label in *classes, *unseen:
        right = cells[label, label]
        precision, recall = right / max(said[label], 1), right / max(true[label], 1)
        scores[label] = ClassScore(precision, recall, 2 * right / max(said[label] + true[label], 1), true[label])
    accuracy = sum(cells[label, label] for label in classes) / len(labels)
    return Report(accuracy, scores, [Cell(*pair, count) for pair, count in sorted(cells.items())], unseen)
