// Lets a panel's controls have the keys that JupyterLab would take as commands for its cells.

function keepKey(event) {
  const { target, key } = event;
  if (!target.closest?.(".kl-panel, .kl-view")) return;
  const isCommand = event.ctrlKey || event.metaKey || key === "Escape" || (key === "Enter" && event.shiftKey);
  target.toggleAttribute("data-lm-suppress-shortcuts", !isCommand);

  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step && !isCommand && target.matches(".kl-tabs button")) {
    const tabs = [...target.closest(".kl-tabs").querySelectorAll("button")];
    const next = tabs.at((tabs.indexOf(target) + step) % tabs.length);
    next.focus();
    next.click();
    event.preventDefault();
  }
}

// ipywidgets leaves a slider's handle, which takes the keyboard's focus, without a name.
function nameSliders() {
  for (const handle of document.querySelectorAll(".kl-panel [role=slider]:not([aria-label])")) {
    const name = handle.closest(".widget-slider").querySelector(".widget-label").textContent;
    if (name) handle.setAttribute("aria-label", name);
  }
}

function attendKeyboard() {
  if (globalThis.kernelLabKeyboard) return;
  globalThis.kernelLabKeyboard = true;
  addEventListener("keydown", keepKey, { capture: true });
  new MutationObserver((changes) => {
    if (changes.some(({ target }) => target.matches?.(".kl-row, .jp-OutputArea-output, .kl-view"))) nameSliders();
  }).observe(document.body, { subtree: true, childList: true, attributeFilter: ["data-draws"] });
  addEventListener("focusin", nameSliders);
  nameSliders();
}
