// Draws a list of parts: HTML strings, and plotly figures.
// Whoever loads plotly.js resolves this, once for the whole page.
const shared = (globalThis.kernelLab ??= Promise.withResolvers());

const UNSEEN_WIDTH = 848; // of a view that has never been laid out
const QUIET_MS = 150; // a shorter wait is not shown, which would flicker and cost frames
const MAX_KEPT = 12; // figures of one view that are out of sight
// A finger on a figure should scroll the page, and cannot hover to bring up the toolbar.
const IS_TOUCH = matchMedia("(hover: none) and (pointer: coarse)").matches;
const CONFIG = {
  displayModeBar: IS_TOUCH ? false : "hover",
  displaylogo: false,
  typesetMath: false,
  showTips: false,
  showAxisDragHandles: false, // ten unseen elements to a plot, which are slow to draw
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

// Views draw one at a time, with a paint between, so the picture never waits for the timing chart.
async function inTurn(el, work) {
  if (el.matches(".kl-panel:has(.kl-pair) :not(.kl-pair *)")) await nextPaint(); // the picture goes first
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

function spokenTitle(slot) {
  const lines = [...slot.querySelectorAll(".gtitle .line")].map((line) => line.textContent);
  return lines.join(" ") || slot.querySelector(".gtitle")?.textContent || "figure";
}

// Keeps `el` showing `content()`, which is the parts as JSON. The first figure is made no taller
// than `room(slot)`.
function mount(el, { content, room = () => Infinity, clicked = () => {} }) {
  el.classList.add("kl-view");
  const status = element(el, "kl-status");
  const page = element(el, "kl-parts");
  status.setAttribute("role", "status");
  let drawing = false;
  let stale = false;
  let width = 0;
  let saying;

  // Figures that were drawn before, oldest first. To put one back is far quicker than to draw it.
  const kept = [];

  function remove(slot) {
    if (slot.drawn && slot.data) {
      globalThis.Plotly.Fx.unhover(slot);
      kept.push(slot);
    }
    slot.remove();
    if (kept.length > MAX_KEPT) globalThis.Plotly.purge(kept.shift());
  }

  function replace(old, slot) {
    old.before(slot);
    remove(old);
    return slot;
  }

  function slotFor(index, className) {
    const old = page.children[index];
    if (old?.classList.contains(className)) return old;
    const slot = element(page, className);
    return old ? replace(old, slot) : slot;
  }

  function drawHtml(slot, text) {
    if (slot.drawn === text) return;
    slot.innerHTML = slot.drawn = text;
    for (const line of slot.querySelectorAll(".kl-source .kl-focus")) {
      const listing = line.closest(".kl-source");
      listing.scrollTop = line.offsetTop - listing.clientHeight / 2;
    }
  }

  async function drawFigure(slot, { data, layout = {} }, index, isFirst) {
    const color = getComputedStyle(el.isConnected ? el : document.body).color;
    width = page.clientWidth || width;
    if (width) fit({ data, layout }, width, isFirst ? room(slot) : Infinity);
    const key = JSON.stringify([data, layout, color, index]);
    if (slot.drawn === key) return;
    const known = kept.findIndex((each) => each.drawn === key);
    if (known >= 0) return replace(slot, ...kept.splice(known, 1));
    if (!slot.drawn) slot.style.minHeight = `${layout.height ?? 0}px`;
    if (!width) return;
    const Plotly = await shared.promise;
    if (IS_TOUCH) layout.dragmode = false;
    layout.modebar = { bgcolor: "rgba(0,0,0,0)", color: "#888", activecolor: color };
    layout.font = { ...layout.font, color };
    // It is drawn off the page, which would be laid out again whenever plotly measures a text.
    const fresh = element(new DocumentFragment(), "kl-figure");
    try {
      await Plotly.newPlot(fresh, data, layout, CONFIG);
    } finally {
      replace(slot, fresh);
    }
    fresh.drawn = key;
    fresh.setAttribute("role", "figure");
    fresh.setAttribute("aria-label", spokenTitle(fresh));
    fresh.on("plotly_click", ({ points: [{ curveNumber, x, y, customdata }] }) =>
      clicked({ part: index, curve: curveNumber, x, y, customdata }),
    );
  }

  async function drawParts(parts) {
    [...page.children].slice(parts.length).forEach(remove);
    const first = parts.find((part) => typeof part !== "string");
    for (const [index, part] of parts.entries()) {
      if (typeof part === "string") drawHtml(slotFor(index, "kl-html"), part);
      else await drawFigure(slotFor(index, "kl-figure"), part, index, part === first);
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
        const parts = JSON.parse(content());
        if (parts.every((part) => typeof part === "string")) await drawParts(parts);
        else await inTurn(el, () => drawParts(parts));
      }
      el.dataset.draws = Number(el.dataset.draws ?? 0) + 1;
    } catch (error) {
      status.textContent = `This view could not be drawn: ${error.message}`;
    } finally {
      drawing = false;
    }
  }

  function showStatus(text) {
    status.textContent = text;
    el.classList.toggle("kl-waiting", Boolean(text));
  }

  function checkWidth(otherwise = 0) {
    const now = page.clientWidth || width || otherwise;
    if (now === width) return;
    width = now;
    requestAnimationFrame(draw);
  }

  const resized = new ResizeObserver(() => checkWidth());
  resized.observe(page);
  draw();

  return {
    draw,
    drawUnseen: () => checkWidth(UNSEEN_WIDTH),
    // While not empty, the text is shown over the dimmed parts.
    say(text) {
      el.setAttribute("aria-busy", Boolean(text));
      clearTimeout(saying);
      if (text) saying = setTimeout(showStatus, QUIET_MS, text);
      else showStatus("");
    },
    remove() {
      resized.disconnect();
      [...page.children].forEach(remove);
      for (const slot of kept.splice(0)) globalThis.Plotly.purge(slot);
    },
  };
}
