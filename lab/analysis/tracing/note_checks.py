"""The checks that follow a doubtful value to where it is used."""

from lab.analysis.tracing.checks import Check
from lab.analysis.tracing.uninitialised import UnwrittenMemory

NOTE_CHECKS: tuple[type[Check], ...] = (UnwrittenMemory,)
