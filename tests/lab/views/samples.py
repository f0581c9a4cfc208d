"""Small kernels whose pictures can be worked out by hand, and ways to read a picture."""

import html
import json
import re

import numpy as np
import plotly.graph_objects as go
import torch
import triton
import triton.language as tl

from lab.views.document import encode
from lab.widgets.figure import FigureView


@triton.jit
def double_kernel(x_ptr, out_ptr, n, slack, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + index, mask=index < n + slack)
    tl.store(out_ptr + index, 2 * x, mask=index < n)


def double(x, slack=0, BLOCK=32, num_warps=4):
    """With `slack`, it reads that many elements too far."""
    out = torch.empty_like(x)
    grid = (triton.cdiv(len(x), BLOCK),)
    double_kernel[grid](x, out, len(x), slack, BLOCK=BLOCK, num_warps=num_warps)
    return out


@triton.jit
def copy_tiles_kernel(x_ptr, out_ptr, m, n, row_stride, column_stride, TILE: tl.constexpr):
    rows = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    inside = (rows < m) & (columns < n)
    x = tl.load(x_ptr + rows * row_stride + columns * column_stride, mask=inside)
    tl.store(out_ptr + rows * n + columns, x, mask=inside)


def copy_tiles(x, TILE=8):
    (m, n), out = x.shape, torch.empty(x.shape)
    grid = (triton.cdiv(n, TILE), triton.cdiv(m, TILE))
    copy_tiles_kernel[grid](x, out, m, n, *x.stride(), TILE=TILE)
    return out


@triton.jit
def count_down_kernel(x_ptr, BLOCK: tl.constexpr):
    at = x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(at)
    while tl.max(x) > 0:
        x = tl.maximum(x - 1, 0)
    tl.store(at, x)


def count_down(*starts):
    count_down_kernel[(len(starts) // 4,)](torch.tensor(starts), BLOCK=4)


@triton.jit
def tally_kernel(x_ptr, weight_ptr, counts_ptr, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.atomic_add(counts_ptr + x, tl.load(weight_ptr))


def tally(*bins):
    counts = torch.zeros(4)
    tally_kernel[(len(bins) // 4,)](torch.tensor(bins), torch.ones(1), counts, BLOCK=4)
    return counts


def figures(parts):
    """The figures as the page gets them, once plotly's own schema has accepted each."""
    sent = [part for part in json.loads(encode(parts)) if isinstance(part, dict)]
    for figure in sent:
        go.Figure(figure)
    return sent


def rasters(figure):
    """Each heat map's values by the name above it, with -1 for blank cells."""
    names = [re.search("<b>(.*)</b>", each["text"])[1] for each in figure["layout"]["annotations"]]
    maps = [trace for trace in figure["data"] if trace["type"] == "heatmap"]
    values = [np.nan_to_num(np.array(trace["z"], float), nan=-1).astype(int) for trace in maps]
    return dict(zip(names, values, strict=True))


def words(parts):
    """What a reader sees of the titles and the HTML."""
    marked = [each if isinstance(each, str) else each["layout"]["title"]["text"] for each in parts]
    return html.unescape(re.sub("<[^>]*>", "", " ".join(marked).replace("<br>", " ")))


def parts_of(widget):
    if isinstance(widget, FigureView):
        return widget.parts
    return [part for child in getattr(widget, "children", ()) for part in parts_of(child)]


def seen(widget):
    return words(parts_of(widget))
