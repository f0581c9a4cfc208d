"""An exercise: a problem that checks answers, and whose verdicts show themselves in a notebook."""

from lab.exercises.checker import Verdict, check
from lab.exercises.problem import Problem


class _ShownVerdict(Verdict):
    def _ipython_display_(self) -> None:
        # Imported here, so that checking an answer from a script loads no widgets.
        from IPython.display import display

        from lab.exercises.feedback import Feedback

        display(Feedback(self))


class Exercise(Problem):
    def check(self, answer: object) -> Verdict:
        """Try a @triton.jit kernel, or its source text, on the CPU. A bad one raises nothing."""
        return _ShownVerdict(**vars(check(self, answer)))
