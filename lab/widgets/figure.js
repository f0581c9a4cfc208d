// Ties a view to its widget and to the notebook around it. It follows the scripts of lab/views/browser.

// Colab gives each output a frame, which needs its own plotly.js and is as tall as what it holds.
const IS_FRAMED = self !== top;

// Loads plotly.js once, however many views and notebooks the page has.
function loadPlotly(library) {
  async function run(script) {
    const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
    await import(url).then(() => shared.resolve(globalThis.Plotly), shared.reject);
    URL.revokeObjectURL(url);
    if (!shared.views) warmUp();
  }
  function receive() {
    const script = library.get("script");
    if (script?.byteLength) {
      shared.loading ??= run(script);
      if (!IS_FRAMED) library.send({ wanted: false });
    } else if (!shared.loading) {
      library.send({ wanted: true });
    }
  }
  library.on("change:script", receive);
  receive();
}

// plotly's first figure takes many times as long as the next, so one is drawn while the kernel works.
async function warmUp() {
  const slot = element(document.body, "");
  slot.style.cssText = "position: fixed; visibility: hidden";
  const data = [{ type: "heatmap", z: [[0]] }, { type: "bar", y: [1] }, { y: [1] }];
  const layout = { title: { text: "<b>a</b>" }, annotations: [{ text: "a" }], shapes: [{}] };
  Plotly.purge(await Plotly.newPlot(slot, data, layout, CONFIG));
  slot.remove();
}

// What is left of the screen for a main picture, if its controls are to be on it too.
function roomBelowControls(slot) {
  const panel = slot.closest(".kl-pair")?.closest(".kl-panel");
  if (!panel?.isConnected || IS_FRAMED) return Infinity;
  const screen = panel.closest(".jp-WindowedPanel-outer")?.clientHeight || innerHeight;
  return Math.floor(screen - 6 - slot.getBoundingClientRect().top + panel.getBoundingClientRect().top);
}

// The widget that this element of the shared canvas lies in.
async function ownerOf(el, canvas) {
  const own = (view) => (view.el.contains(el) ? view.options.parent.model : Promise.reject());
  return Promise.any(Object.values(canvas.views).map((view) => view.then(own)));
}

// Controls still move after their kernel has gone, so the view under them must say so.
function sayEnded(el, view, fate) {
  const above = ":has(.jupyter-button, select, [role=slider]):not(:has(.kl-pair))";
  if (!el.parentElement?.matches(`.kl-pair > :first-child, :not(.kl-row, .kl-pair) > ${above} + *`)) return;
  el.classList.add("kl-ended");
  view.say(`The kernel has ${fate}, so these controls do nothing. Run the cells again to bring them back.`);
}

// Colab's slider takes its stop 5 for 5.000000000000001, which has no label.
async function mendReadouts(manager) {
  const { prototype } = await manager.loadClass("SelectionSliderView", "@jupyter-widgets/controls");
  const { updateReadout } = prototype;
  prototype.updateReadout = function (index) {
    updateReadout.call(this, Math.round(index));
  };
  for (const { noUiSlider } of document.querySelectorAll(".kl-panel .noUi-target")) noUiSlider.set(null);
}

function initialize({ model }) {
  if (globalThis.google?.colab) mendReadouts(model.widget_manager);
  model.widget_manager.get_model(model.get("library")).then(loadPlotly);
  attendKeyboard();
  attendSaving(model.widget_manager, model.get("_css"));
}

async function render({ model: canvas, el }) {
  const model = await ownerOf(el, await canvas.widget_manager.get_model(canvas.get("own_id")));
  const { kernel } = canvas.widget_manager;
  const isListening = () => kernel?.status === "idle" && !el.matches(".kl-ended");
  // The kernel's own word takes this one's place, as soon as it gets to the move.
  const wait = () => {
    if (kernel?.status === "busy" && !model.get("busy") && !el.matches(".kl-ended")) view.say("Waiting for the kernel…");
  };
  const recall = recalling(model, isListening, () => view.draw(), wait);
  const view = mount(el, {
    content: recall.content,
    room: roomBelowControls,
    clicked: (point) => model.send(point),
  });
  const events = {
    "change:busy": () => view.say(model.get("busy")),
    comm_live_update: () => model.comm_live || sayEnded(el, view, "restarted"),
  };
  // ipywidgets notices only a restart that was asked for.
  const shutDown = () => sayEnded(el, view, "shut down");
  const crashed = (_, status) => status === "autorestarting" && sayEnded(el, view, "restarted");
  kernel?.disposed?.connect(shutDown);
  kernel?.statusChanged?.connect(crashed);
  model.on(events);
  view.say(model.get("busy"));
  el.addEventListener("click", ({ target }) => {
    const link = target.closest("[data-view]");
    if (link) model.send({ view: link.dataset.view });
  });

  // The controls above a main picture change their height, and so does the window.
  let top;
  const moved = new ResizeObserver(() => {
    const room = roomBelowControls(el);
    if (room !== (top ?? room)) view.draw();
    top = room;
  });
  function settle() {
    if (!el.closest(".kl-pair")) return;
    for (const name of [".kl-panel", ".jp-WindowedPanel-outer"]) if (el.closest(name)) moved.observe(el.closest(name));
  }
  // A cell that is out of sight reports no size, but should be ready to be scrolled to, or saved.
  for (const ms of [0, 500, 2000]) setTimeout(settle, ms);
  for (const ms of [1000, 8000]) setTimeout(view.drawUnseen, ms);
  // JupyterLab names the theme on <body> before the theme's style sheet has arrived.
  const rethemed = new MutationObserver(() => [0, 500, 2000].map((ms) => setTimeout(view.draw, ms)));
  rethemed.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });
  (shared.views ??= new Set()).add(el);

  return () => {
    shared.views.delete(el);
    model.off(events);
    recall.remove();
    kernel?.disposed?.disconnect(shutDown);
    kernel?.statusChanged?.disconnect(crashed);
    moved.disconnect();
    rethemed.disconnect();
    view.remove();
  };
}

export default { initialize, render };
