"""Reads a kernel's machine code, SASS, into the route that one warp takes through it."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lab.analysis.compiler.listing import ptx_loops
from lab.executor import is_library
from lab.executor.internals.backend import disassemble

_STATEMENT = re.compile(
    r"^\s*//## File (?P<places>.*)|^(?P<label>[.$\w]+):"
    r"|/\*\w+\*/\s+(?P<guard>@\S+ )?(?P<text>[^;]*);.*\n\s*/\* 0x(?P<control>\w+) \*/",
    re.MULTILINE,
)
# Instructions that the assembler keeps one for one, so that their counts show how far it unrolled.
_LANDMARKS = {
    r"ld\.global": ("LDG",),
    r"st\.global": ("STG",),
    r"bar\.sync": ("BAR",),
    r"shfl\.": ("SHFL",),
    r"wgmma\.mma|mma\.sync": ("HGMMA", "QGMMA", "IGMMA", "HMMA", "IMMA", "DMMA"),
    r"cp\.async\.c": ("LDGSTS",),
    r"ex2\.|lg2\.|rsqrt\.|sqrt\.|rcp\.|div\.\w+\.f|tanh\.": ("MUFU",),
    r"(fma|add|sub|mul)\S*\.f64": ("DFMA", "DADD", "DMUL"),
    r"(fma|add|sub|mul)\S*\.f32": ("FFMA", "FADD", "FMUL"),
}


class Instruction(NamedTuple):
    name: str  # "LDG"
    text: str  # "LDG.E.128 R4, desc[UR4][R2.64]"
    line: int | None  # in the user's code
    guarded: bool
    # The assembler's own schedule: the clocks until the next may issue, the scoreboard that
    # tells when the result has come (7 for none), and a bit for each that must have by now.
    stall: int
    signals: int
    awaits: int


@dataclass(frozen=True)
class Stretch:
    """Code that runs `times` times whenever the code around it runs once: a loop, or a branch."""

    steps: Sequence["Instruction | Stretch"]
    times: float = 1

    def executed(self, times: float = 1) -> Iterator[tuple[Instruction, float]]:
        for step in self.steps:
            if isinstance(step, Stretch):
                yield from step.executed(times * self.times)
            else:
                yield step, times * self.times


@dataclass(frozen=True)
class Activity:
    """What a typical program did in the executor, by source line."""

    runs: Mapping[int, float]  # how often the line ran
    loops: Mapping[int, int]  # the first line of the innermost loop around it
    turns: Mapping[int, float]  # of the loop that starts there, in all


class MachineCode:
    def __init__(self, cubin: bytes, ptx: str) -> None:
        self.code: list[Instruction] = []
        labels: dict[str, int] = {}
        line = None
        for match in _STATEMENT.finditer(disassemble(cubin)):
            if match["label"]:
                labels[match["label"]] = len(self.code)
            elif match["places"]:
                line = _own_line(match["places"]) or line
            else:
                text, control = match["text"].strip(), int(match["control"], 16) >> 41
                guarded = bool(match["guard"] or re.match(r"BRA\S* !?U?P\d|BRA\.DIV", text))
                schedule = control & 15, control >> 5 & 7, control >> 11 & 63
                self.code.append(
                    Instruction(re.split(r"[. ]", text)[0], text, line, guarded, *schedule)
                )
        self.targets = {
            at: labels[label[1]]
            for at, each in enumerate(self.code)
            if each.name in ("BRA", "CALL")
            and (label := re.search(r"`\((.*)\)", each.text))
            and label[1] in labels
        }
        # From each loop's first instruction to its last. A jump back from after the end is a wait.
        self.loops = {
            start: at
            for at, start in self.targets.items()
            if start < at
            and self.code[at].name == "BRA"
            and not any(map(is_end, self.code[start:at]))
        }
        self._written = ptx_loops(ptx)

    def unrolling(self, start: int, same_loop: set[int]) -> int:
        """How many turns of the source's loop, whose lines are `same_loop`, one turn here makes."""
        names = Counter(each.name for each in self.code[start : self.loops[start] + 1])
        estimates = []
        for body in (body for line, body in self._written if line in same_loop):
            for pattern, kept in _LANDMARKS.items():
                written = sum(bool(re.match(pattern, opcode)) for opcode in body)
                if written and (found := sum(names[name] for name in kept)):
                    estimates.append(found / written)
                    break
            else:
                divisions = sum(opcode.startswith(("div", "rem")) for opcode in body)
                # Here the loop's own three instructions are not repeated, and a division is many.
                estimates.append((names.total() - 3) / max(len(body) - 3 + 20 * divisions, 1))
        return 2 ** round(math.log2(max(min(estimates, default=1), 1)))


@functools.lru_cache(maxsize=64)
def machine_code(cubin: bytes, ptx: str) -> MachineCode:
    return MachineCode(cubin, ptx)


def is_end(instruction: Instruction) -> bool:
    return instruction.name in ("EXIT", "RET") and not instruction.guarded


@functools.lru_cache(maxsize=1024)
def _own_line(places: str) -> int | None:
    found = re.findall(r'"([^"]*)", line (\d+)', places)
    return next((int(line) for file, line in found if not is_library(file)), None)


def route(machine: MachineCode, activity: Activity) -> Stretch:
    return Stretch(_Router(machine, activity).walk(0, len(machine.code), 1))


class _Router:
    """Decides each branch and the turns of each loop, from how often their source lines ran."""

    def __init__(self, machine: MachineCode, activity: Activity) -> None:
        self._machine, self._activity = machine, activity
        self._code, self._targets = machine.code, machine.targets
        # For each loop that is the source's: that one's line, and how far it is unrolled.
        self._loops: dict[int, tuple[int, int]] = {}
        for start, end in sorted(machine.loops.items()):
            body = self._code[start : end + 1]
            if len(body) < 8 and any("TRYWAIT" in each.text for each in body):
                continue  # it waits for the copy engine
            lines = {each.line for each in body}
            header = activity.loops.get(self._code[end].line or 0)
            if header is None or (len(lines) == 1 and header not in lines):
                continue  # it is inside a library function, or it never ran
            same = {line for line, loop in activity.loops.items() if loop == header}
            unrolling = machine.unrolling(start, same)
            before = [most for line, most in self._loops.values() if line == header]
            if not before or unrolling >= before[-1]:  # or it only makes the turns left over
                self._loops[start] = header, unrolling
        self._copies = Counter(header for header, _ in self._loops.values())
        self._unrolled: set[int] = set()  # loops that have been passed, whose leftovers follow

    def walk(self, at: int, end: int, runs: float, inside: int = -1) -> list[Instruction | Stretch]:
        steps: list[Instruction | Stretch] = []
        while at < end:
            if at in self._machine.loops and at != inside:
                steps.append(self._loop(at, runs))
                at = self._machine.loops[at] + 1
                continue
            steps.append(here := self._code[at])
            target, at = self._targets.get(at, -1), at + 1
            if is_end(here):
                break
            if here.name == "CALL" and target >= at and not here.guarded:
                steps.append(Stretch(self.walk(target, len(self._code), runs)))
            elif here.name == "EXIT" and (chance := self._chance(here, at, end, runs)) < 1:
                steps.append(self._branch(at, end, runs, chance))
                break
            elif here.name == "BRA" and at <= target <= end:
                at = self._fork(steps, here, at, target, end, runs) if here.guarded else target
        return steps

    def _loop(self, start: int, runs: float) -> Stretch:
        end = self._machine.loops[start] + 1
        if start not in self._loops:
            return Stretch(self.walk(start, end, runs, start))
        header, unrolling = self._loops[start]
        turns = self._activity.turns.get(header, 0) / self._copies[header] / unrolling
        body = self.walk(start, end, turns, start)
        if unrolling > 1:
            self._unrolled.add(header)
        return Stretch(body, turns / runs if runs else 0)

    def _fork(
        self,
        steps: list[Instruction | Stretch],
        branch: Instruction,
        at: int,
        target: int,
        end: int,
        runs: float,
    ) -> int:
        """Add the code that a branch jumps over, and any `else`; return where the two meet."""
        chance, last = self._chance(branch, at, target, runs), self._code[max(target - 1, at)]
        steps.append(self._branch(at, target, runs, chance))
        beyond = self._targets.get(target - 1, -1)
        if at < target and is_end(last):
            steps.append(self._branch(target, end, runs, 1 - chance))
            return end
        if last.name == "BRA" and not last.guarded and target < beyond <= end:
            # Where lanes differ inside one line, as in tl.erf, a warp runs both sides.
            other = max(self._chance(branch, target, beyond, runs), 1 - chance)
            steps.append(self._branch(target, beyond, runs, other))
            return beyond
        return target

    def _branch(self, at: int, end: int, runs: float, chance: float) -> Stretch:
        return Stretch(self.walk(at, end, runs * chance) if chance else (), chance)

    def _chance(self, branch: Instruction, at: int, end: int, runs: float) -> float:
        """How likely the code from `at` is to run, given that the branch before it does."""
        if any(at <= start < end for start in self._loops if self._loops[start][0] == branch.line):
            return 1
        if branch.line in self._unrolled and self._is_leftover(branch, at, end):
            return 0
        following = []
        for each in self._code[at:end]:
            following.append(each)
            if each.name in ("BRA", "EXIT"):
                break
        # The slow paths of a division or a sine are for values that hardly occur.
        strange = any(
            at <= start < end and start not in self._loops for start in self._machine.loops
        )
        one_line = len({each.line for each in self._code[at:end]} | {branch.line}) <= 2
        if any(each.name == "CALL" for each in following[:12]) or (strange and one_line):
            return 0
        lines = Counter(each.line for each in following if each.line and each.line != branch.line)
        if not lines or not runs:
            return 1
        return min(1, self._activity.runs.get(lines.most_common(1)[0][0], 0) / runs)

    def _is_leftover(self, branch: Instruction, at: int, end: int) -> bool:
        lines = Counter(self._activity.loops.get(each.line or 0) for each in self._code[at:end])
        return bool(lines) and lines.most_common(1)[0][0] == branch.line
