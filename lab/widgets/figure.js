// Ties a view to its widget and to the notebook around it. It follows the scripts of lab/views/browser.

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

// What is left of the screen for a main picture, if its controls are to be on it too.
function roomBelowControls(slot) {
  const panel = slot.closest(".kl-pair")?.closest(".kl-panel");
  if (!panel?.isConnected) return Infinity;
  const screen = panel.closest(".jp-WindowedPanel-outer")?.clientHeight || innerHeight;
  return Math.floor(screen - 6 - slot.getBoundingClientRect().top + panel.getBoundingClientRect().top);
}

async function render({ model: canvas, el }) {
  const find = (name) => canvas.widget_manager.get_model(canvas.get(name));
  loadPlotly(await find("library"));
  const model = await find("view");
  const view = mount(el, {
    content: () => model.get("content"),
    room: roomBelowControls,
    clicked: (point) => model.send(point),
  });
  const events = {
    "change:content": view.draw,
    "change:busy": () => view.say(model.get("busy")),
    // ipywidgets' sliders still move after a restart, with nothing behind them.
    comm_live_update() {
      if (model.comm_live || !el.closest(".kl-pair")) return;
      view.say("The kernel has restarted. Run the cells again to bring this view back.");
    },
  };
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
    moved.disconnect();
    rethemed.disconnect();
    view.remove();
  };
}

export default { render };
