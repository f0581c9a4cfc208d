// The controls of a page with no Python. Each is made once and then updated, so a drag or the
// keyboard's focus outlasts a change of frame. `offered` are the positions that were drawn ahead.

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// Leaves alone the children that are in place already.
function arrange(parent, children) {
  for (const old of [...parent.children]) if (!children.includes(old)) old.remove();
  for (const [index, child] of children.entries()) {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  }
}

function labelled(name) {
  const el = Object.assign(document.createElement("div"), { className: "kl-control" });
  add(el, "span", { textContent: name });
  return el;
}

function listControl(name, choose) {
  const el = labelled(name);
  const select = add(el, "select", { ariaLabel: name });
  function update(current, offered) {
    select.replaceChildren(...offered.map(({ label }) => new Option(label)));
    select.selectedIndex = offered.indexOf(current);
    select.disabled = offered.length === 1;
    select.onchange = () => choose(offered[select.selectedIndex]);
  }
  return { el, update };
}

function sliderControl(name, choose) {
  const el = labelled(name);
  const input = add(el, "input", { type: "range", ariaLabel: name });
  const readout = add(el, "b");
  const steps = Object.entries(name === "step" ? { "◀ back": -1, "next ▶": 1 } : {});
  const buttons = steps.map(([textContent, by]) => [add(el, "button", { textContent }), by]);
  const remark = add(el, "small");
  function update(current, offered) {
    const at = offered.indexOf(current);
    Object.assign(input, { max: offered.length - 1, value: at, disabled: offered.length === 1 });
    input.ariaValueText = readout.textContent = current.label;
    remark.textContent = offered.length < current.count ? `${offered.length} of ${current.count} saved` : "";
    input.oninput = () => choose(offered[input.value]);
    for (const [button, by] of buttons) button.onclick = () => choose(offered[at + by] ?? current);
  }
  return { el, update };
}

function tabsControl(name, choose) {
  const el = Object.assign(document.createElement("div"), { className: "kl-tab-groups" });
  const buttons = new Map();
  const groups = new Map();
  function buttonFor({ label, group }) {
    if (!groups.has(group)) {
      groups.set(group, add(el, "div", { role: "tablist", ariaLabel: group }));
      add(groups.get(group), "small", { textContent: group });
    }
    if (!buttons.has(label)) buttons.set(label, add(groups.get(group), "button", { role: "tab", textContent: label }));
    return buttons.get(label);
  }
  function update(current, offered) {
    for (const [label, button] of buttons) button.disabled = !offered.some((tab) => tab.label === label);
    for (const [at, tab] of offered.entries()) {
      const button = Object.assign(buttonFor(tab), { title: tab.tooltip, ariaSelected: tab === current });
      button.classList.toggle("kl-dim", tab.is_dim);
      button.onclick = () => choose(tab);
      button.onkeydown = ({ key }) => {
        const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
        const next = by && offered.at((at + by) % offered.length);
        if (!next) return;
        buttonFor(next).focus();
        choose(next);
      };
    }
  }
  return { el, update };
}

const CONTROLS = { list: listControl, slider: sliderControl, counter: sliderControl, tab: tabsControl };
