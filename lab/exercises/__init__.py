"""The course's exercises, in the order that the notebooks set them."""

import difflib

from lab.exercises.chapters import (
    diag,
    diff,
    euclidean_dist,
    finding_bugs,
    first_steps,
    gcd,
    histc,
    tuning,
)
from lab.exercises.exercise import Exercise


class _Exercises(dict[str, Exercise]):
    def __missing__(self, name: str) -> Exercise:
        choices = difflib.get_close_matches(str(name), self) or self
        raise KeyError(f"there is no exercise {name!r}; try {', '.join(choices)}")

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {exercise.task}" for name, exercise in self.items())


EXERCISES = _Exercises(
    (exercise.name, exercise)
    for chapter in (first_steps, diff, diag, gcd, histc, euclidean_dist, finding_bugs, tuning)
    for exercise in chapter.EXERCISES
)
