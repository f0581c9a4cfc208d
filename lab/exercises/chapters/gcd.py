"""Loops whose length depends on the data."""

from triton import cdiv

from lab.exercises.cases import VECTORS, Case, Draw, Output, every
from lab.exercises.exercise import Exercise


def _euclid_case(draw: Draw, n: int, BLOCK: int, numbers: str = "small") -> Case:
    factor = draw.integers(1, 7, n)
    high = {"small": 12, "large": 2**28, "Fibonacci": 2}[numbers]
    a, b = factor * draw.integers(0, high, n), factor * draw.integers(0, high, n)
    if numbers == "Fibonacci":
        # Euclid's slowest pair in int32, so that no short, fixed number of turns can pass.
        a[-1], b[-1] = 1134903170, 1836311903
    arguments = {"a_ptr": a, "b_ptr": b, "out_ptr": Output(a.gcd(b)), "n": n, "BLOCK": BLOCK}
    return Case((cdiv(n, BLOCK),), arguments)


EUCLID = Exercise(
    task="a and b hold n integers each, none negative and some zero. Write their greatest "
    "common divisors to out. There is one program for each BLOCK pairs.",
    starter="""
        @triton.jit
        def euclid(a_ptr, b_ptr, out_ptr, n, BLOCK: tl.constexpr):
            index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            inside = index < n
            # For each lane:  while b != 0: a, b = b, a % b
            # and then:       out = a
        """,
    solution="""
        @triton.jit
        def euclid(a_ptr, b_ptr, out_ptr, n, BLOCK: tl.constexpr):
            index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            inside = index < n
            a = tl.load(a_ptr + index, mask=inside, other=0)
            b = tl.load(b_ptr + index, mask=inside, other=0)
            while tl.max(b) > 0:
                working = b > 0
                remainder = a % tl.where(working, b, 1)  # a finished lane must not divide by 0
                a = tl.where(working, b, a)
                b = remainder
            tl.store(out_ptr + index, a, mask=inside)
        """,
    hints=(
        "The whole block loops together, so `while` needs one number: `tl.max(b) > 0` is true "
        "while any lane has work left.",
        "A lane that has finished must keep its answer while the others go on: "
        "`a = tl.where(b > 0, b, a)`. Work out the remainder before you overwrite a.",
        "A finished lane has b = 0, and `a % 0` has no meaning. Divide by "
        "`tl.where(b > 0, b, 1)`, which also leaves its remainder at 0.",
    ),
    make_case=_euclid_case,
    sizes=VECTORS + every(n=(11, 203), BLOCK=(32,), numbers=("large", "Fibonacci")),
)


def _odd_part_case(draw: Draw, n: int, BLOCK: int, most_twos: int = 4) -> Case:
    odd = 2 * draw.integers(0, 8, n) + 1
    x = odd << draw.integers(0, most_twos + 1, n)
    return Case((cdiv(n, BLOCK),), {"x_ptr": x, "out_ptr": Output(odd), "n": n, "BLOCK": BLOCK})


REPAIR_ODD_PART = Exercise(
    task="This kernel halves each of n positive integers until it is odd. For some n it never "
    "ends. Repair it.",
    starter="""
        @triton.jit
        def repair_odd_part(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
            index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            inside = index < n
            x = tl.load(x_ptr + index, mask=inside, other=0)
            while tl.min(x % 2) == 0:
                x = tl.where(x % 2 == 0, x // 2, x)
            tl.store(out_ptr + index, x, mask=inside)
        """,
    solution="""
        @triton.jit
        def repair_odd_part(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
            index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            inside = index < n
            x = tl.load(x_ptr + index, mask=inside, other=1)
            while tl.min(x % 2) == 0:
                x = tl.where(x % 2 == 0, x // 2, x)
            tl.store(out_ptr + index, x, mask=inside)
        """,
    hints=(
        "It ends whenever n is a multiple of BLOCK. What is different when it is not?",
        "Masked lanes go round the loop too. What do they hold, and when will that be odd?",
        "Pad with a value that has already finished: `other=1`.",
    ),
    make_case=_odd_part_case,
    sizes=VECTORS + every(n=(203,), BLOCK=(32,), most_twos=(27,)),
)

EXERCISES = (EUCLID, REPAIR_ODD_PART)
