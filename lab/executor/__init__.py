"""Runs @triton.jit kernels on CPU tensors by executing the compiler's own IR.

Triton's front end turns a kernel into TTIR, so types, promotion and compile errors are the real
ones. NumPy then runs that IR for many programs at once. docs/executor.md maps the modules.

The floors above use the names here, and the modules `cards`, `source` and `internals`.
"""

from lab.executor.advice import BRACKETS, unbracketed_masks
from lab.executor.arrays import distinct, every, extremes, some
from lab.executor.bounds import AccessKind
from lab.executor.cards import Card, current_card, using_card
from lab.executor.compiling import definition_of
from lab.executor.control import combined_without
from lab.executor.dataflow import RESHAPINGS, Dataflow, dataflow_of
from lab.executor.dependencies import Dependencies, dependencies_of
from lab.executor.events import Call, Loop, MemoryEvent, Observer, RefusedAccess, silenced
from lab.executor.faults import Fault, allows, name_lane, name_program
from lab.executor.following import Cause, Computation, Watcher
from lab.executor.formats import STORED, as_dtype, numeric, spread, to_stored, unsigned
from lab.executor.hook import Handler, executing, intercepting, launch_bound, on_the_virtual_gpu
from lab.executor.influence import EXTREMES, LOADS, WRITES, Flags, influenced, union
from lab.executor.internals.frontend import Bound
from lab.executor.internals.functions import is_library
from lab.executor.internals.marks import Mark, mark_number
from lab.executor.ir import ENTRY, Block, Module, Op, Region, Type, walk
from lab.executor.lanes import Lanes
from lab.executor.launching import tensors_in
from lab.executor.memory import (
    LONGEST_TABLE,
    SPACE,
    Buffer,
    adopting,
    buffer_of,
    bytes_at,
    has_memory,
    overlapping,
    owners_of,
    span_of,
)
from lab.executor.offsets import Value, dense, parts
from lab.executor.reductions import combiner_of
from lab.executor.replaying import Replay
from lab.executor.resources import may_outgrow_the_card
from lab.executor.scheduling import run_programs
from lab.executor.strays import VERBS
from lab.executor.undefined import undefined_lanes
from lab.executor.virtual.clock import Forecasts
from lab.executor.virtual.entering import accepting_cuda, imitating_cuda, off_the_machine
from lab.executor.virtual.launches import fault_behind
