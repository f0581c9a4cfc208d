"""Broken kernels, one for each common kind of finding."""

import math

from triton import cdiv

from lab.exercises.cases import SHAPES, SHORT_VECTORS, VECTORS, Case, Output, every, vectors_of
from lab.exercises.draws import EQUAL, EXTREME, HUGE, LOWEST, NEGATIVE, TINY, Draw
from lab.exercises.exercise import Exercise


def _transpose_case(draw: Draw, rows: int, cols: int, BLOCK: int) -> Case:
    x = draw.floats(rows, cols)
    arguments = {"x_ptr": x, "out_ptr": Output(x.T), "rows": rows, "cols": cols, "BLOCK": BLOCK}
    return Case((cdiv(rows, BLOCK), cdiv(cols, BLOCK)), arguments)


REPAIR_TRANSPOSE = Exercise(
    task="This kernel transposes the contiguous rows × cols matrix x into out, a tile for each "
    "program. Its author tested only square matrices. Repair it.",
    starter="""
        @triton.jit
        def repair_transpose(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
            row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
            col = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
            inside = (row < rows) & (col < cols)
            x = tl.load(x_ptr + row * cols + col, mask=inside)
            tl.store(out_ptr + col * cols + row, x, mask=inside)
        """,
    solution="""
        @triton.jit
        def repair_transpose(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
            row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
            col = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
            inside = (row < rows) & (col < cols)
            x = tl.load(x_ptr + row * cols + col, mask=inside)
            tl.store(out_ptr + col * rows + row, x, mask=inside)
        """,
    hints=(
        "The mask is right. Not every stray access is a missing mask: check the addresses.",
        "out is cols × rows. How long is one of its rows?",
    ),
    make_case=_transpose_case,
    sizes=tuple({"rows": r, "cols": c, "BLOCK": block} for r, c in SHAPES for block in (4, 16))
    + every(rows=(5,), cols=(7,), BLOCK=(4,), values=(EXTREME,))
    + every(rows=(70,), cols=(131,), BLOCK=(64,)),
)


def _largest_case(draw: Draw, n: int, BLOCK: int) -> Case:
    x = draw.floats(n)
    largest = Output(x.amax(0, keepdim=True), start=-math.inf)
    return Case((cdiv(n, BLOCK),), {"x_ptr": x, "largest_ptr": largest, "n": n, "BLOCK": BLOCK})


REPAIR_LARGEST = Exercise(
    task="This kernel leaves the largest of n values in largest[0], which starts at minus "
    "infinity. On a GPU it is right only some of the time. Repair it.",
    starter="""
        @triton.jit
        def repair_largest(x_ptr, largest_ptr, n, BLOCK: tl.constexpr):
            index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + index, mask=index < n, other=-float("inf"))
            so_far = tl.load(largest_ptr)
            tl.store(largest_ptr, tl.maximum(so_far, tl.max(x)))
        """,
    solution="""
        @triton.jit
        def repair_largest(x_ptr, largest_ptr, n, BLOCK: tl.constexpr):
            index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + index, mask=index < n, other=-float("inf"))
            tl.atomic_max(largest_ptr, tl.max(x))
        """,
    hints=(
        "Suppose that two programs both load `so_far` before either stores. Whose value is left?",
        "The load, the comparison and the store must be one step. `tl.atomic_add` has a "
        "sibling, `tl.atomic_max`.",
    ),
    make_case=_largest_case,
    sizes=VECTORS + vectors_of(NEGATIVE, EQUAL, EXTREME, LOWEST),
)


def _running_total_case(draw: Draw, n: int, BLOCK: int) -> Case:
    x = draw.summands(n)
    return Case((1,), {"x_ptr": x, "out_ptr": Output(x.cumsum(0).int()), "n": n, "BLOCK": BLOCK})


REPAIR_RUNNING_TOTAL = Exercise(
    task="A single program walks along n integers and writes their running total to out. It has "
    "two mistakes, and one hides the other. Repair both.",
    starter="""
        @triton.jit
        def repair_running_total(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
            carried = 0
            for block in range(n // BLOCK):
                index = block * BLOCK + tl.arange(0, BLOCK)
                x = tl.load(x_ptr + index, mask=index < n, other=0)
                tl.store(out_ptr + index, carried + tl.cumsum(x), mask=index < n)
                carried = tl.sum(x)
        """,
    solution="""
        @triton.jit
        def repair_running_total(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
            carried = 0
            for block in range(tl.cdiv(n, BLOCK)):
                index = block * BLOCK + tl.arange(0, BLOCK)
                x = tl.load(x_ptr + index, mask=index < n, other=0)
                tl.store(out_ptr + index, carried + tl.cumsum(x), mask=index < n)
                carried += tl.sum(x)
        """,
    hints=(
        "How many turns does the loop make when n is 5 and BLOCK is 4? `tl.cdiv` rounds up.",
        "The second mistake needs three blocks to show. What should `carried` hold when the "
        "third begins?",
    ),
    make_case=_running_total_case,
    sizes=SHORT_VECTORS
    + vectors_of(NEGATIVE, HUGE)
    + every(n=(601,), BLOCK=(2,))
    + every(n=(1100,), BLOCK=(1024,)),
)


def _leaky_case(draw: Draw, n: int, BLOCK: int) -> Case:
    x = draw.floats(n)
    out = Output(x.where(x >= 0, x / 4), rtol=1e-6)
    return Case((cdiv(n, BLOCK),), {"x_ptr": x, "out_ptr": out, "n": n, "BLOCK": BLOCK})


REPAIR_LEAKY_RELU = Exercise(
    task="This kernel should divide the negative elements of x by 4 and keep the others. It "
    "does not compile. Repair it.",
    starter="""
        @triton.jit
        def repair_leaky_relu(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
            index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + index, mask=index < n)
            if x < 0:
                x = x / 4
            tl.store(out_ptr + index, x, mask=index < n)
        """,
    solution="""
        @triton.jit
        def repair_leaky_relu(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
            index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + index, mask=index < n)
            x = tl.where(x < 0, x / 4, x)
            tl.store(out_ptr + index, x, mask=index < n)
        """,
    hints=(
        "`x < 0` has an answer for each lane, and a program can take only one branch.",
        "`tl.where(condition, if_true, if_false)` chooses lane by lane.",
    ),
    make_case=_leaky_case,
    sizes=VECTORS + vectors_of(TINY, HUGE),
)

EXERCISES = (REPAIR_TRANSPOSE, REPAIR_LARGEST, REPAIR_RUNNING_TOTAL, REPAIR_LEAKY_RELU)
