"""The checks that follow a doubtful value to where it is used."""

from lab.analysis.tracing.checks import Check
from lab.analysis.tracing.notes.division import Division
from lab.analysis.tracing.notes.nonfinite import NonFinite
from lab.analysis.tracing.notes.padding import MaskedLanes
from lab.analysis.tracing.notes.precision import HalfSums, TensorFloat
from lab.analysis.tracing.notes.strides import Strides
from lab.analysis.tracing.uninitialised import UnwrittenMemory

# Notes are listed in this order, those that explain the largest errors first.
NOTE_CHECKS: tuple[type[Check], ...] = (
    UnwrittenMemory,
    Strides,
    MaskedLanes,
    Division,
    NonFinite,
    HalfSums,
    TensorFloat,
)
