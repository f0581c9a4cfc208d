// A widget dies with its kernel, so a saved notebook gets a still of it instead: plain HTML, with
// each figure as an image. If the notebook is opened while that kernel lives, the widget returns.
const WIDGET = "application/vnd.jupyter.widget-view+json";
const MARK = "kernel-lab"; // in a still's metadata, the widget that it stands for
const WAKE = "This is how it looked when the notebook was saved. To use it, run the cells from the top.";

function make(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function imageOf(slot) {
  const [image, ...layers] = [...slot.querySelectorAll("svg.main-svg")].map((svg) => svg.cloneNode(true));
  if (!image) return [];
  image.append(...layers.flatMap((layer) => [...layer.children]));
  for (const live of image.querySelectorAll(".draglayer, .hoverlayer, .legendtoggle")) live.remove();
  // Its text has this theme's colour, and may be read under the other.
  image.style.background = getComputedStyle(document.body).getPropertyValue("--jp-layout-color0");
  const bytes = new TextEncoder().encode(new XMLSerializer().serializeToString(image));
  const img = make("img", "kl-image");
  img.src = `data:image/svg+xml;base64,${btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""))}`;
  img.alt = slot.ariaLabel;
  return [img];
}

function textOf(slot) {
  const copy = slot.cloneNode(true);
  for (const hidden of copy.querySelectorAll("button, details:not([open]) > :not(summary)")) hidden.remove();
  return [copy];
}

function settingOf(control) {
  const chosen = control.querySelector(".widget-readout, option:checked, .mod-active");
  const label = control.matches(".kl-tabs") ? "view" : control.querySelector(".widget-label").textContent;
  return chosen ? [make("span", "kl-setting", `${label} `, make("b", "", chosen.textContent), " ")] : [];
}

function stillOf(node) {
  if (node.style?.display === "none" || node.matches("button, .kl-status")) return [];
  if (node.matches(".kl-figure")) return imageOf(node);
  if (node.matches(".kl-html")) return textOf(node);
  if (node.matches(".widget-slider, .widget-dropdown, .kl-tabs")) return settingOf(node);
  if (node.matches(".widget-label")) return [make("span", "kl-setting", node.textContent)];
  const inside = [...node.children].flatMap(stillOf);
  return inside.length && node.matches(".kl-row") ? [make("div", "", ...inside)] : inside;
}

// In a notebook that it does not trust, JupyterLab drops style sheets and keeps most inline styles.
function asHtml(root, rules) {
  const parts = stillOf(root);
  const isInteractive = root.querySelector(".jupyter-widgets button, .jupyter-button, select, [role=slider]");
  const still = make("div", "kl-still", ...parts, ...(isInteractive ? [make("p", "kl-wake", WAKE)] : []));
  for (const rule of rules.filter((rule) => rule.selectorText)) {
    for (const node of still.querySelectorAll(rule.selectorText)) node.style.cssText += rule.style.cssText;
  }
  return still.outerHTML;
}

function withStills(notebook, rules) {
  const views = [...(globalThis.kernelLab?.views ?? [])];
  function saved(output) {
    const { [WIDGET]: widget, ...data } = output.data ?? {};
    const root = widget && views.map((el) => el.closest(`.kl-id-${widget.model_id}`)).find(Boolean);
    if (!root) return widget && output.metadata[MARK] ? { ...output, data } : output;
    const metadata = { ...output.metadata, [MARK]: widget };
    return { ...output, metadata, data: { ...data, "text/html": asHtml(root, rules) } };
  }
  const cells = notebook.cells.map((cell) => (cell.outputs ? { ...cell, outputs: cell.outputs.map(saved) } : cell));
  return { ...notebook, cells };
}

function wake(manager) {
  const notebook = manager.context.model;
  const { dirty } = notebook;
  for (const { outputs } of notebook.cells) {
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      const output = outputs.get(index).toJSON();
      const widget = output.metadata?.[MARK];
      if (widget && !output.data[WIDGET] && manager.has_model(widget.model_id)) {
        outputs.trusted = true; // this kernel made it
        outputs.set(index, { ...output, data: { ...output.data, [WIDGET]: widget } });
      }
    }
  }
  notebook.dirty = dirty;
}

function attendSaving(manager, css) {
  const notebook = manager.context?.model; // only JupyterLab and Notebook have one
  if (!notebook) return;
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(css);
  const plain = Object.getPrototypeOf(notebook).toJSON;
  notebook.toJSON = () => withStills(plain.call(notebook), [...sheet.cssRules]);
  if (manager.restoredStatus) wake(manager);
  else manager.restored.connect(() => wake(manager));
}
