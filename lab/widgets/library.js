// Loads plotly.js, once however many notebooks the page has open. figure.js waits on `shared`.
const shared = (globalThis.kernelLab ??= Promise.withResolvers());

async function load(script) {
  const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  try {
    await import(url);
    shared.resolve(globalThis.Plotly);
  } catch (error) {
    shared.reject(error);
  } finally {
    URL.revokeObjectURL(url);
  }
}

function initialize({ model }) {
  function receive() {
    const script = model.get("script");
    if (script?.byteLength) {
      shared.loading ??= load(script);
      model.send({ wanted: false });
    } else if (!shared.loading) {
      model.send({ wanted: true });
    }
  }
  model.on("change:script", receive);
  receive();
}

export default { initialize };
