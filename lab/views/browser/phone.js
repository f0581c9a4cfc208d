// Rearranges a figure for a phone, where squeezing it would not do. It follows fit.js.
const PHONE = 480;
const BETWEEN_CHARTS = 62; // for the upper one's ticks and title
const SHORTEST_BARS = 140;
const TEXT_LINE = 16;
const SMALLEST_TEXT = 7;
const COLOUR_BAR = 70;

const widest = (texts) => Math.max(...texts.map((text) => textWidth(`${text}`, 12)));
const plotHeight = (layout) => layout.height - layout.margin.t - layout.margin.b;

// The first chart is made `upper` pixels tall, and a second goes from beside it to below it.
function stackCharts(layout, upper) {
  const lower = layout.xaxis2 ? plotHeight(layout) : 0;
  const whole = upper + (lower && BETWEEN_CHARTS + lower);
  layout.height += whole - plotHeight(layout);
  if (!lower) return;
  layout.xaxis.domain = layout.xaxis2.domain = [0, 1];
  layout.yaxis.domain = [1 - upper / whole, 1];
  layout.yaxis2.domain = [0, lower / whole];
}

// Each bar's name and figure go above it, which leaves it the whole width. Returns their height.
function labelAboveBars(bars, layout) {
  const { yaxis } = layout;
  const fits = (text) => textWidth(text, 12) < layout.width - layout.margin.l - 8;
  const labels = yaxis.ticktext.map((name, row) => wrap(`<b>${name.trim()}</b> ${bars.text[row].trim()}`, fits));
  const row = 24 + TEXT_LINE * Math.max(...labels.map((lines) => lines.length));
  const corner = { x: 0, xref: "paper", xanchor: "left", yanchor: "bottom", yshift: 5, align: "left", showarrow: false };
  layout.annotations = labels.map((lines, y) => ({ ...corner, y, text: lines.join("<br>") }));
  Object.assign(bars, { text: undefined, width: 13 / row });
  Object.assign(yaxis, { showticklabels: false, range: [labels.length - 1 + 12 / row, -1 + 6 / row] });
  return row * labels.length + 6;
}

// Rasters that leave room to their right on a wide screen take it all.
function stretchRasters(layout) {
  const axes = axesOf(layout, "x");
  const used = Math.max(...axes.map((axis) => axis.domain?.[1] ?? 1));
  for (const axis of axes) axis.domain &&= axis.domain.map((x) => x / used);
  for (const label of layout.annotations ?? []) if (label.xref === "paper") label.x /= used;
}

// Text that is laid over a heat map's cells shrinks to fit them. A failure keeps only its cross.
function shrinkCellTexts(data, layout, heat) {
  if (layout.xaxis2 || !layout.xaxis?.range) return;
  const left = Math.max(layout.margin.l, widest(layout.yaxis.ticktext ?? []) + 8);
  const across = layout.width - left - (heat.colorbar ? COLOUR_BAR : layout.margin.r);
  const cell = across / (layout.xaxis.range[1] - layout.xaxis.range[0]) - 3;
  const sizeFor = (text) => Math.max(SMALLEST_TEXT, Math.min(12, Math.floor((12 * cell) / textWidth(text, 12))));
  for (const trace of data.filter((each) => each.mode === "text")) {
    trace.text = trace.text.map((text) => text.replace("✕ ", "✕"));
    trace.textfont = { ...trace.textfont, size: trace.text.map(sizeFor) };
  }
  for (const label of (layout.annotations ?? []).filter((each) => !each.xref)) {
    if (label.text.startsWith("✕")) label.text = "✕";
    label.font = { ...label.font, size: sizeFor(label.text) };
  }
}

function rearrange(data, layout) {
  const heat = data.find((trace) => trace.type === "heatmap");
  if (heat) {
    stretchRasters(layout);
    return shrinkCellTexts(data, layout, heat);
  }
  if (layout.xaxis2 && layout.yaxis2?.anchor !== "x2") return;
  const [bars, ...moreBars] = data.filter(isBarsInRows);
  const names = !moreBars.length && bars?.text && layout.yaxis.ticktext;
  const isCrowded = names && widest(names) + widest(bars.text) + SHORTEST_BARS > layout.width;
  if (isCrowded && !layout.xaxis2) layout.margin.l = 16;
  stackCharts(layout, isCrowded ? labelAboveBars(bars, layout) : plotHeight(layout));
}
