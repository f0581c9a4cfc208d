"""Which program touches which element."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from lab.perf.costs import accesses_to
from lab.runtime.records import ACCESS_KINDS, Access, Launch, Tensor
from lab.views import theme
from lab.views.placement import Placement, Window
from lab.views.rasters import Raster, blank, rasters_figure, records, translucent

MAX_TENSORS = 8
MAX_SHAPES = 3
VERBS = {"load": "loads", "store": "stores", "atomic": "updates (atomic)"}

# What a cell's value means. 0 is untouched, and 1 to 3 are the kinds of access. So are the three
# after FIRST_PALE, in the odd iterations of a loop, which shows a program's tiles one by one.
FAULTY, SEVERAL, FIRST_PALE, FIRST_SHADE = 4, 5, 6, 9
OTHERS_COLOUR = "rgba(128,128,128,0.42)"
_PALE = ("#7fc0f2", "#f7cf6e", "#ebb3d2")
_SHADES = [translucent(colour, 0.5) for colour in theme.SERIES]
PALETTE = (theme.EMPTY, *theme.ACCESS.values(), theme.FAULT, OTHERS_COLOUR, *_PALE, *_SHADES)
COLOURS = theme.categories(PALETTE)


def tiling_view(launch: Launch, program: int = 0, clickable: bool = False) -> list[theme.Part]:
    """Every tensor coloured by program, with the reads and writes of one program lit up."""
    own = launch.accesses_of(program)
    tensors = touched_tensors(launch)
    if not tensors:
        return [theme.note(f"{launch.name} touches no memory.")]
    rasters = [_raster(launch, tensor, own, program) for tensor in tensors[:MAX_TENSORS]]
    legend = access_legend(own, f"program {program}")
    others = np.concatenate([each.values[each.values >= FIRST_SHADE] for each in rasters])
    if others.size:
        legend.append(theme.swatch("other programs", PALETTE[int(others.min())]))
    if any((raster.values == SEVERAL).any() for raster in rasters):
        legend.append(theme.swatch("shared by others", OTHERS_COLOUR))
    if any((raster.values == 0).any() for raster in rasters):
        blank_means = (
            "untouched" if launch.sampled is None else "untouched by the programs that ran"
        )
        legend.append(theme.swatch(blank_means, theme.EMPTY))
    subtitle = f"{_grid(launch)} Hover for index, program and lane."
    subtitle += " Click to pick a program." if clickable else ""
    if any(((each.values >= FIRST_PALE) & (each.values < FIRST_SHADE)).any() for each in rasters):
        subtitle += " Every other iteration of its loop is paler."
    if len(tensors) > MAX_TENSORS:
        subtitle += f" Showing the first {MAX_TENSORS} of {len(tensors)} tensors."
    title = f"{launch.name}: what {program_name(launch, program)} reads and writes"
    return [rasters_figure(rasters, title, subtitle, legend)]


def _grid(launch: Launch) -> str:
    sizes = [str(size) for size in launch.grid if size != 1]
    shape = f" ({'×'.join(sizes)})" if len(sizes) > 1 else ""
    warps = theme.counted(launch.warps, "warp")
    return f"{theme.counted(launch.programs, 'program')}{shape} of {warps}{_blocks(launch)}."


def _blocks(launch: Launch) -> str:
    """The shapes in which global memory is accessed, each with the first tensor that has it."""
    tensors: dict[tuple[int, ...], str] = {}
    for access in launch.accesses:
        if access.block and not launch.tensors[access.tensor].shared:
            tensors.setdefault(access.block, access.tensor)
    largest = sorted(tensors, key=math.prod)[-MAX_SHAPES:]
    named = [
        "×".join(map(str, block)) + (f" in {tensor}" if len(tensors) > 1 else "")
        for block, tensor in tensors.items()
        if block in largest
    ]
    named += ["smaller ones"] if len(tensors) > MAX_SHAPES else []
    listed = " and ".join(filter(None, [", ".join(named[:-1]), *named[-1:]]))
    return f", with blocks of {listed}" if named else ""


def touched_tensors(launch: Launch) -> list[Tensor]:
    names = {access.tensor for access in launch.accesses}
    return [tensor for name, tensor in launch.tensors.items() if name in names]


def program_name(launch: Launch, program: int) -> str:
    axes = max((axis + 1 for axis, size in enumerate(launch.grid) if size > 1), default=1)
    return f"program {program}" + (f" = {launch.program_id(program)[:axes]}" if axes > 1 else "")


def access_legend(accesses: Iterable[Access], who: str) -> list[theme.Figure]:
    kinds = {access.kind for access in accesses}
    return [
        theme.swatch(f"{who} {VERBS[kind]}", theme.ACCESS[kind])
        for kind in ACCESS_KINDS
        if kind in kinds
    ]


def window_on(tensor: Tensor, accesses: Iterable[Access]) -> Window:
    """A window on the tensor that holds the first elements that the accesses touch."""
    placement = Placement.of(tensor)
    for access in accesses:
        if access.tensor == tensor.name:
            offsets = access.lanes.live_offsets()
            if len(offsets := offsets[(offsets >= 0) & (offsets < tensor.span)]):
                return placement.window(placement.place(offsets))
    return placement.window()


def light_up(
    window: Window,
    accesses: Sequence[Access],
    values: np.ndarray,
    details: dict[int, str],
    by_iteration: bool = False,
) -> None:
    """Colour and describe the cells that one program's accesses touch. Writes cover reads."""
    name, said = window.placement.tensor.name, dict[int, str]()
    for value, kind in enumerate(ACCESS_KINDS, 1):
        chosen = [each for each in accesses if (each.tensor, each.kind) == (name, kind)]
        hits = window.hits(chosen)
        odd = np.array([sum(each.iteration) % 2 for each in chosen], bool)[hits.accesses]
        values[hits.cells] = np.where(odd & by_iteration, FIRST_PALE + value - 1, value)
        cells, first = np.unique(hits.cells, return_index=True)
        for cell, program, lane in records(cells, hits.programs[first], hits.lanes[first]):
            before = f"{said[cell]}<br>" if cell in said else ""
            said[cell] = f"{before}{kind} by program {program}, lane {lane}"
    details.update(said)


def _raster(launch: Launch, tensor: Tensor, own: Sequence[Access], program: int) -> Raster:
    window = window_on(tensor, own)
    values, details = blank(window), dict[int, str]()
    # Other programs have a shared table of their own.
    hits = window.hits(() if tensor.shared else accesses_to(launch, tensor.name))
    lowest, highest = np.full(window.size, launch.programs), np.full(window.size, -1)
    np.minimum.at(lowest, hits.cells, hits.programs)
    np.maximum.at(highest, hits.cells, hits.programs)
    lanes = np.zeros(window.size, np.int64)
    by_lowest = hits.programs == lowest[hits.cells]
    lanes[hits.cells[by_lowest][::-1]] = hits.lanes[by_lowest][::-1]

    cells = np.flatnonzero(highest >= 0)
    first, last = lowest[cells], highest[cells]
    width, height, _ = launch.grid
    # Steps that keep neighbours along every axis of the grid in different shades.
    x, y, z = first % width, first // width % height, first // (width * height)
    shade = x + x // len(_SHADES) + 3 * y + 2 * z
    values[cells] = np.where(first == last, FIRST_SHADE + shade % len(_SHADES), SEVERAL)
    for cell, low, high, lane in records(cells, first, last, lanes[cells]):
        others = f" … program {high}" if high != low else ""
        details[cell] = f"program {low}, lane {lane}{others}"
    light_up(window, own, values, details, by_iteration=True)
    owners = np.where(highest >= 0, lowest, program).reshape(window.shape)
    return Raster(window, values, details, COLOURS | {"customdata": owners.tolist()})
