// Draws a list of parts: HTML strings, and plotly figures, which are updated in place.
const shared = (globalThis.kernelLab ??= Promise.withResolvers());

const FULL_WIDTH = 760;
const LEGEND_ROWS = 22; // pixels for a legend that wraps
const CONFIG = {
  displaylogo: false,
  typesetMath: false,
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

// Loads plotly.js once, however many views and notebooks the page has.
function loadPlotly(library) {
  async function run(script) {
    const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
    await import(url).then(() => shared.resolve(globalThis.Plotly), shared.reject);
    URL.revokeObjectURL(url);
  }
  function receive() {
    const script = library.get("script");
    if (script?.byteLength) {
      shared.loading ??= run(script);
      library.send({ wanted: false });
    } else if (!shared.loading) {
      library.send({ wanted: true });
    }
  }
  if (library.attended) return;
  library.attended = true;
  library.on("change:script", receive);
  receive();
}

// Views draw one at a time, with a paint between, so the picture never waits for the timing chart.
function inTurn(work) {
  const done = (shared.queue ?? Promise.resolve()).then(work);
  shared.queue = done.then(nextPaint, nextPaint);
  return done;
}

function nextPaint() {
  return new Promise((resolve) => {
    requestAnimationFrame(() => setTimeout(resolve, 1));
    setTimeout(resolve, 250); // a hidden tab has no frames
  });
}

function element(parent, className) {
  const child = parent.appendChild(document.createElement("div"));
  child.className = className;
  return child;
}

// Titles come wrapped for a full-width figure. Beside a pinned one they need more lines.
function fitTitle(layout, width) {
  if (width >= FULL_WIDTH || !layout.title?.text || !layout.margin) return layout;
  const lines = layout.title.text.split("<br>");
  const fitted = [
    ["<b>", "</b>", 9],
    ['<span style="font-size:12px">', "</span>", 7],
  ].flatMap(([open, close, pixels]) => {
    const own = lines.filter((line) => line.startsWith(open));
    const text = own.map((line) => line.slice(open.length, -close.length)).join(" ");
    const columns = Math.max(Math.floor(width / pixels), 20);
    const wrapped = text.match(new RegExp(`\\S.{0,${columns}}(?= |$)|\\S+`, "g")) ?? [];
    return wrapped.map((line) => open + line + close);
  });
  if (!fitted.length) return layout;
  const extra = 18 * (fitted.length - lines.length);
  return {
    ...layout,
    annotations: layout.annotations?.map((each) => ({ ...each, text: each.name ?? each.text })),
    title: { ...layout.title, text: fitted.join("<br>"), pad: { t: 20, l: 8 } },
    margin: { ...layout.margin, t: layout.margin.t + extra, b: layout.margin.b + LEGEND_ROWS },
    height: layout.height + extra + LEGEND_ROWS,
  };
}

function spokenTitle(slot) {
  const lines = [...slot.querySelectorAll(".gtitle .line")].map((line) => line.textContent);
  return lines.join(" ") || slot.querySelector(".gtitle")?.textContent || "figure";
}

// ipywidgets leaves a slider's handle, which takes the keyboard's focus, without a name.
function nameSliders(el) {
  for (const slider of el.closest(".kl-panel")?.querySelectorAll(".widget-slider") ?? []) {
    const name = slider.querySelector(".widget-label").textContent;
    slider.querySelector("[role=slider]")?.setAttribute("aria-label", name);
  }
}

// Keeps `el` showing the model's content, until the function returned is called.
export function mount({ model, el }) {
  el.classList.add("kl-view");
  const status = element(el, "kl-status");
  const page = element(el, "kl-parts");
  status.setAttribute("role", "status");
  let drawing = false;
  let stale = false;

  function remove(slot) {
    if (slot.data) globalThis.Plotly.purge(slot);
    slot.remove();
  }

  function slotFor(index, className) {
    const old = page.children[index];
    if (old?.classList.contains(className)) return old;
    const slot = element(page, className);
    if (old) {
      old.before(slot);
      remove(old);
    }
    return slot;
  }

  function drawHtml(slot, text) {
    if (slot.drawn === text) return;
    slot.innerHTML = slot.drawn = text;
    for (const line of slot.querySelectorAll(".kl-source .kl-focus")) {
      const listing = line.closest(".kl-source");
      listing.scrollTop = line.offsetTop - listing.clientHeight / 2;
    }
  }

  async function drawFigure(slot, figure, index) {
    const color = getComputedStyle(el).color;
    const width = page.clientWidth;
    const key = JSON.stringify([figure, color, width]);
    const { data, layout = {} } = figure;
    slot.style.minHeight = `${layout.height ?? 0}px`;
    if (!width || slot.drawn === key) return;
    const Plotly = await shared.promise;
    const isNew = !slot.data;
    const modebar = { bgcolor: "rgba(0,0,0,0)", color: "#888", activecolor: color };
    const themed = { ...fitTitle(layout, width), width, modebar, font: { ...layout.font, color } };
    // Squeezed, narrow cells would be mostly gap.
    for (const trace of data) if (width < FULL_WIDTH && trace.z?.[0]?.length > 32) trace.xgap = 0;
    await Plotly.react(slot, data, themed, CONFIG);
    slot.drawn = key;
    slot.setAttribute("role", "figure");
    slot.setAttribute("aria-label", spokenTitle(slot));
    if (isNew) {
      slot.on("plotly_click", ({ points: [{ curveNumber, x, y, customdata }] }) =>
        model.send({ part: index, curve: curveNumber, x, y, customdata }),
      );
    }
  }

  async function drawParts(parts) {
    [...page.children].slice(parts.length).forEach(remove);
    for (const [index, part] of parts.entries()) {
      if (typeof part === "string") drawHtml(slotFor(index, "kl-html"), part);
      else await drawFigure(slotFor(index, "kl-figure"), part, index);
    }
  }

  // Changes that arrive during a draw collapse into one more draw, of the newest.
  async function draw() {
    stale = true;
    if (drawing) return;
    drawing = true;
    try {
      while (stale) {
        stale = false;
        const parts = JSON.parse(model.get("content"));
        if (parts.every((part) => typeof part === "string")) await drawParts(parts);
        else await inTurn(() => drawParts(parts));
      }
      nameSliders(el);
      el.dataset.draws = Number(el.dataset.draws ?? 0) + 1;
    } catch (error) {
      status.textContent = `This view could not be drawn: ${error.message}`;
    } finally {
      drawing = false;
    }
  }

  function showBusy() {
    status.textContent = model.get("busy");
    el.setAttribute("aria-busy", Boolean(model.get("busy")));
  }

  // ipywidgets' sliders still move after a restart, with nothing behind them.
  function showDead() {
    if (model.comm_live || !el.closest(".kl-pair")) return;
    status.textContent = "The kernel has restarted. Run the cells again to bring this view back.";
    el.setAttribute("aria-busy", true);
  }

  let width = 0;
  function checkWidth() {
    if (page.clientWidth && page.clientWidth !== width) {
      width = page.clientWidth;
      requestAnimationFrame(draw);
    }
  }
  const resized = new ResizeObserver(checkWidth);
  // A cell that is out of sight reports no size, but should be ready when it is scrolled to.
  for (const ms of [500, 2000, 8000]) setTimeout(checkWidth, ms);
  // JupyterLab names the theme on <body> before the theme's style sheet has arrived.
  const rethemed = new MutationObserver(() => [0, 500, 2000].map((ms) => setTimeout(draw, ms)));
  const name = () => nameSliders(el);
  document.addEventListener("focusin", name);
  resized.observe(page);
  rethemed.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });
  model.on("change:content", draw);
  model.on("change:busy", showBusy);
  model.on("comm_live_update", showDead);
  showBusy();
  draw();

  return () => {
    document.removeEventListener("focusin", name);
    model.off("change:content", draw);
    model.off("change:busy", showBusy);
    model.off("comm_live_update", showDead);
    resized.disconnect();
    rethemed.disconnect();
    [...page.children].forEach(remove);
  };
}

async function render({ model, el }) {
  const find = (name) => model.widget_manager.get_model(model.get(name));
  loadPlotly(await find("library"));
  return mount({ model: await find("view"), el });
}

export default { render };
