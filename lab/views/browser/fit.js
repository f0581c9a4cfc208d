// Fits a figure that was laid out for a wide notebook to the room that it really has.
const TITLE_LINE = 17; // pixels, as in theme.py
const LEGEND_ROW = 19;
const LEGEND_SYMBOL = 45; // what plotly adds to an entry's text
const NARROW = 600;
const SHORTEST_PLOT = 16;

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(markup, size) {
  const widths = markup.split("</b>").map((piece) => {
    ruler.font = `${piece.includes("<b>") ? "bold" : ""} ${size}px system-ui, sans-serif`;
    return ruler.measureText(piece.replace(/<[^>]*>/g, "").replace(/&[#\w]+;/g, "x")).width;
  });
  return widths.reduce((a, b) => a + b);
}

// Each row takes as many of the items as `fits` allows, and at least one.
function intoRows(items, fits) {
  const rows = [];
  for (const item of items) {
    if (rows.length && fits([...rows.at(-1), item])) rows.at(-1).push(item);
    else rows.push([item]);
  }
  return rows;
}

function wrap(text, fits) {
  return intoRows(text.split(" "), (row) => fits(row.join(" "))).map((row) => row.join(" "));
}

const isBarsInRows = (trace) => trace.type === "bar" && trace.orientation === "h";

function grow(layout, side, pixels) {
  layout.margin[side] += pixels;
  layout.height += pixels;
}

function axesOf(layout, letter) {
  return Object.entries(layout).flatMap(([key, axis]) => (key.startsWith(`${letter}axis`) ? axis : []));
}

function lengthOf(axis, whole) {
  const [from, to] = axis.domain ?? [0, 1];
  return (to - from) * whole;
}

function wrapTitle(layout) {
  const lines = layout.title.text.split("<br>");
  const wrapped = [
    ["<b>", "</b>", 14],
    ['<span style="font-size:12px">', "</span>", 12],
  ].flatMap(([open, close, size]) => {
    const fits = (text) => textWidth(open + text, size) < layout.width - 16;
    const own = lines.filter((line) => line.startsWith(open));
    const texts = own.map((line) => line.slice(open.length, -close.length));
    return (texts.every(fits) ? texts : wrap(texts.join(" "), fits)).map((text) => open + text + close);
  });
  if (wrapped.length > 1) layout.title.pad.t = 18;
  layout.title.text = wrapped.join("<br>");
  grow(layout, "t", TITLE_LINE * (wrapped.length - lines.length));
}

function wrapAxisTitles(layout, across) {
  let most = 1;
  for (const axis of axesOf(layout, "x").filter((axis) => axis.title?.text)) {
    const fits = (text) => textWidth(text, axis.title.font?.size ?? 12) < lengthOf(axis, across) + 24;
    const lines = wrap(axis.title.text, fits);
    axis.title.text = lines.join("<br>");
    most = Math.max(most, lines.length);
  }
  grow(layout, "b", 15 * (most - 1));
}

// Plotly wraps entries into equal columns, but groups as it would words.
function makeRoomForLegend(data, layout, across) {
  const entries = data.filter((trace) => trace.name && trace.showlegend !== false);
  if (!layout.showlegend || !entries.length) return;
  for (const trace of entries) trace.legendgroup ??= trace.name;
  const widths = entries.map((trace) => LEGEND_SYMBOL + textWidth(trace.name, layout.legend.font.size));
  const rows = intoRows(widths, (row) => row.reduce((a, b) => a + b) < across);
  grow(layout, "b", 6 + LEGEND_ROW * rows.length);
}

// The plots give up the height. The gaps between them hold text, and keep theirs.
function shorten(data, layout, excess) {
  const plot = layout.height - layout.margin.t - layout.margin.b;
  const axes = axesOf(layout, "y");
  const bands = [];
  for (const [from, to] of axes.map((axis) => axis.domain ?? [0, 1]).sort((a, b) => a[0] - b[0])) {
    if (bands.length && from < bands.at(-1).to) bands.at(-1).to = Math.max(bands.at(-1).to, to);
    else bands.push({ from, to });
  }
  const least = data.some(isBarsInRows) ? 0.6 : 0.2; // each row has a name to make room for
  for (const band of bands) {
    const height = (band.to - band.from) * plot;
    band.spare = Math.max(height - Math.max(least * height, SHORTEST_PLOT), 0);
  }
  const spare = bands.reduce((sum, band) => sum + band.spare, 0);
  const cut = Math.floor(Math.min(excess, spare));
  if (cut <= 0) return;
  const below = (y, { from, to }) => Math.min(Math.max((y - from) / (to - from), 0), 1);
  const lost = (y) => bands.reduce((sum, band) => sum + (below(y, band) * band.spare * cut) / spare, 0);
  const moved = (y) => Math.min(Math.max((y * plot - lost(y)) / (plot - cut), 0), 1);
  for (const axis of axes) axis.domain &&= axis.domain.map(moved);
  for (const label of layout.annotations ?? []) if (label.yref === "paper") label.y = moved(label.y);
  layout.height -= cut;
}

// Only numbers can be left out, since the reader can tell what lies between them.
function thinTicks(axis, pixels, needs) {
  if (!axis.ticktext?.length || axis.ticktext.some(isNaN)) return;
  const span = axis.range ? Math.abs(axis.range[1] - axis.range[0]) : axis.tickvals.length;
  const apart = (pixels * Math.abs(axis.tickvals[1] - axis.tickvals[0])) / span;
  const every = 2 ** Math.ceil(Math.log2(Math.max(...axis.ticktext.map(needs)) / apart));
  if (!(every > 1)) return;
  axis.tickvals = axis.tickvals.filter((_, index) => index % every === 0);
  axis.ticktext = axis.ticktext.filter((_, index) => index % every === 0);
}

// A label with a `name` falls back on that, and then on its first letters.
function shortenLabels(layout, across) {
  const labels = (layout.annotations ?? []).filter((label) => label.name);
  for (const label of labels) {
    const after = labels.filter((other) => Math.abs(other.y - label.y) < 0.001 && other.x > label.x);
    const room = (Math.min(1.03, ...after.map((other) => other.x)) - label.x) * across - 4;
    const letters = label.name.replace(/<[^>]*>/g, "").match(/&[#\w]+;|./gu);
    const cuts = letters.map((_, count) => `<b>${letters.slice(0, count + 1).join("")}…</b>`).reverse();
    label.text = [label.text, label.name, ...cuts].find((text) => textWidth(text, 12) <= room) ?? "";
  }
}

// Changes the figure in place. One that theme.py did not lay out gets only its width.
function fit({ data, layout }, width, tallest) {
  layout.width = width;
  if (!layout.title?.pad || !layout.legend?.font) return;
  if (width < PHONE && tallest === Infinity) rearrange(data, layout);
  const afterBars = data.filter(isBarsInRows).flatMap((trace) => trace.text ?? []);
  if (width < NARROW) layout.margin.r += Math.max(0, ...afterBars.map((text) => textWidth(`${text}`, 12) - 35));
  const across = width - layout.margin.l - layout.margin.r;
  wrapTitle(layout);
  wrapAxisTitles(layout, across);
  makeRoomForLegend(data, layout, across);
  shorten(data, layout, layout.height - tallest);
  shortenLabels(layout, across);
  const down = layout.height - layout.margin.t - layout.margin.b;
  for (const axis of axesOf(layout, "x")) {
    thinTicks(axis, lengthOf(axis, across), (text) => textWidth(`${text}`, 12) + 6);
  }
  for (const axis of axesOf(layout, "y")) thinTicks(axis, lengthOf(axis, down), () => 14);
  // Small cells have no room for text, and would be mostly gap.
  for (const trace of data.filter((trace) => trace.type === "heatmap" && trace.z[0])) {
    const axis = (letter) => layout[(trace[`${letter}axis`] ?? letter).replace(letter, `${letter}axis`)] ?? {};
    const cell = lengthOf(axis("x"), across) / trace.z[0].length;
    if (cell < 15) delete trace.texttemplate;
    if (cell < 5) trace.xgap = 0;
    for (const { marker } of data.filter((each) => each.mode === "markers" && each.xaxis && each.xaxis === trace.xaxis)) {
      marker.size = Math.min(marker.size, Math.max(cell - 1, 5));
    }
    if (lengthOf(axis("y"), down) < 5 * trace.z.length) trace.ygap = 0;
  }
}
