"""Answers made from an exercise's solution."""

import textwrap

import lab


def edited(name, *changes):
    """The solution, with each old text replaced by the new one that follows it."""
    answer = lab.EXERCISES[name].solution
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in answer
        answer = answer.replace(old, new)
    return answer


def split(name):
    """The solution up to the end of its `def` line, and its body."""
    heading, body = lab.EXERCISES[name].solution.split("constexpr):\n", 1)
    return heading + "constexpr):\n", textwrap.dedent(body)


def rewritten(name, body):
    return split(name)[0] + textwrap.indent(textwrap.dedent(body), "    ")
