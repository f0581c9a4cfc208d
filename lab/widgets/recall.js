// Shows a slider's earlier picture at once, in half the time that the kernel takes to send it again.
// The kernel's answer always takes its place. With each picture come its `stops`: where the sliders
// stood, and the `rest` that it depends on. Any change to the rest drops the earlier pictures.

// A kernel that is not listening may be changing the rest, and would leave the time behind.
function recalling(model, isListening, draw, wait) {
  const seen = new Map(); // contents by their stops, oldest first
  const stopsNow = () => `${sliders.map((slider) => slider.get("index"))}`;
  let sliders = [];
  let rest;
  let ahead; // the content that is shown until the kernel has caught up

  function moved() {
    if (!ahead && !isListening()) return wait();
    if (!seen.has(stopsNow())) return;
    ahead = seen.get(stopsNow());
    draw();
  }

  async function startAfresh(stops = {}) {
    seen.clear();
    for (const slider of sliders.splice(0)) slider.off("change:index", moved);
    rest = stops.rest;
    const own = (sliders = []);
    const found = await Promise.all(Object.keys(stops.sliders ?? {}).map((id) => model.widget_manager.get_model(id)));
    if (own === sliders) sliders = found.map((slider) => slider.on("change:index", moved));
  }

  function note() {
    const stops = model.get("stops");
    if (stops.rest !== rest) startAfresh(stops);
    const key = `${Object.values(stops.sliders ?? {})}`;
    seen.delete(key);
    if (rest) seen.set(key, model.get("content"));
    if (seen.size > MAX_KEPT) seen.delete(seen.keys().next().value);
    ahead = ahead && key !== stopsNow() ? seen.get(stopsNow()) : undefined;
  }

  function answered() {
    if (!model.hasChanged("content") && !model.hasChanged("stops")) return;
    note();
    draw();
  }

  model.on("change", answered);
  note();
  return {
    content: () => ahead ?? model.get("content"),
    remove() {
      model.off("change", answered);
      startAfresh();
    },
  };
}
