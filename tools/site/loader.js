// Loads a page's frames as they near the screen. It follows the scripts of lab/views/browser.

function loadScript(src) {
  return new Promise((resolve, reject) => {
    const onerror = () => reject(new Error(`${src} did not load. Reload the page to try again.`));
    add(document.head, "script", { src, onerror, onload: ({ target }) => resolve(target) });
  });
}

if (document.querySelector(".kl-frames")) {
  loadScript(new URL("plotly.min.js", document.currentScript.src)).then(() => shared.resolve(Plotly), shared.reject);
  playAll(async (el) => (await loadScript(el.dataset.file)).packed);
}

// Search fetches each page that it finds for an excerpt, which a page opened from disk may not.
if (location.protocol === "file:") DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = false;
