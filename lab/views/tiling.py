"""Which program touches which element."""

from collections.abc import Iterable, Sequence

import numpy as np

from lab.costs import accesses_to
from lab.tracing.records import ACCESS_KINDS, Access, Launch, Tensor
from lab.views import theme
from lab.views.planes import Plane, Window
from lab.views.sheets import Sheet, blank, sheets_figure, translucent

MOST_TENSORS = 8
VERBS = {"load": "loads", "store": "stores", "atomic": "updates atomically"}

# What a cell's value means: 0 is untouched, then come the kinds of access, then these.
FAULTY, SEVERAL, FIRST_SHADE = 4, 5, 6
_SHADES = [translucent(colour, 0.5) for colour in theme.SERIES]
OTHERS_COLOUR = "rgba(128,128,128,0.42)"
COLOURS = theme.categories(
    [theme.EMPTY, *theme.ACCESS.values(), theme.FAULT, OTHERS_COLOUR, *_SHADES]
)


def tiling_view(launch: Launch, program: int = 0) -> list[theme.Part]:
    """Every tensor coloured by program, with the reads and writes of one program lit up."""
    own = launch.accesses_of(program)
    tensors = touched_tensors(launch)
    if not tensors:
        return [theme.note(f"{launch.name} touches no memory.")]
    sheets = [_sheet(launch, tensor, own, program) for tensor in tensors[:MOST_TENSORS]]
    legend = access_legend(own, f"program {program}")
    if any((sheet.values >= FIRST_SHADE).any() for sheet in sheets):
        legend.append(theme.swatch("another program (a shade each)", _SHADES[0]))
    if any((sheet.values == SEVERAL).any() for sheet in sheets):
        legend.append(theme.swatch("several others", OTHERS_COLOUR))
    if any((sheet.values == 0).any() for sheet in sheets):
        legend.append(theme.swatch("untouched", theme.EMPTY))
    grid = "×".join(str(size) for size in launch.grid if size != 1)
    subtitle = (
        f"The grid has {theme.counted(launch.programs, 'program')}"
        f"{f', as {grid}' * ('×' in grid)}. Hover for a cell's index, program and lane; "
        "click to pick its program."
    )
    if len(tensors) > MOST_TENSORS:
        subtitle += f" Showing the first {MOST_TENSORS} of {len(tensors)} tensors."
    title = f"{launch.name}: what {program_name(launch, program)} reads and writes"
    return [sheets_figure(sheets, title, subtitle, legend)]


def touched_tensors(launch: Launch) -> list[Tensor]:
    names = {access.tensor for access in launch.accesses}
    return [tensor for name, tensor in launch.tensors.items() if name in names]


def program_name(launch: Launch, program: int) -> str:
    axes = max((axis + 1 for axis, size in enumerate(launch.grid) if size > 1), default=1)
    return f"program {program}" + f" = {launch.program_id(program)[:axes]}" * (axes > 1)


def access_legend(accesses: Iterable[Access], who: str) -> list[theme.Figure]:
    kinds = {access.kind for access in accesses}
    return [
        theme.swatch(f"{who} {VERBS[kind]}", theme.ACCESS[kind])
        for kind in ACCESS_KINDS
        if kind in kinds
    ]


def window_on(tensor: Tensor, accesses: Iterable[Access]) -> Window:
    """A window on the tensor that holds the first elements that the accesses touch."""
    plane = Plane.of(tensor)
    for access in accesses:
        if access.tensor == tensor.name:
            offsets = access.lanes.live_offsets()
            if len(offsets := offsets[(offsets >= 0) & (offsets < tensor.span)]):
                return plane.window(plane.place(offsets))
    return plane.window()


def light_up(
    window: Window, accesses: Sequence[Access], values: np.ndarray, details: dict[int, str]
) -> None:
    """Colour and describe the cells that one program's accesses touch. Writes cover reads."""
    said: dict[int, str] = {}
    for value, kind in enumerate(ACCESS_KINDS, 1):
        name = window.plane.tensor.name
        hits = window.hits(each for each in accesses if (each.tensor, each.kind) == (name, kind))
        values[hits.cells] = value
        cells, first = np.unique(hits.cells, return_index=True)
        for cell, program, lane in np.transpose(
            [cells, hits.programs[first], hits.lanes[first]]
        ).tolist():
            before = f"{said[cell]}<br>" if cell in said else ""
            said[cell] = f"{before}{kind} by program {program}, lane {lane}"
    details.update(said)


def _sheet(launch: Launch, tensor: Tensor, own: Sequence[Access], program: int) -> Sheet:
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
    shade = first % width + 3 * (first // width % height) + 2 * (first // (width * height))
    values[cells] = np.where(first == last, FIRST_SHADE + shade % len(_SHADES), SEVERAL)
    for cell, low, high, lane in np.transpose([cells, first, last, lanes[cells]]).tolist():
        others = f"<br>and others, up to {high}" if high != low else ""
        details[cell] = f"program {low}, lane {lane}{others}"
    light_up(window, own, values, details)
    owners = np.where(highest >= 0, lowest, program).reshape(window.shape)
    return Sheet(window, values, details, COLOURS | {"customdata": owners.tolist()})
