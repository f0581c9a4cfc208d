"""Reads a page that has no Python behind it, with the network switched off."""

from contextlib import contextmanager

PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
LAPTOP = {"viewport": {"width": 1280, "height": 800}}

_SETTLE = """async (frames) => {
    for (let quiet = 0, before; quiet < 2; ) {
        await (kernelLab.queue ?? null);
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve, 20)));
        const now = `${[...frames.querySelectorAll(".kl-view")].map((el) => el.dataset.draws)}`;
        quiet = now == before ? quiet + 1 : 0;
        before = now;
    }
}"""


@contextmanager
def reading(browser, file, screen=LAPTOP):
    """Fails on a script's error, and on a request for anything but a file that exists."""
    faults = []
    with browser.new_context(offline=True, **screen) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("requestfailed", lambda request: faults.append(request.url))
        page.goto(file.as_uri())
        yield page
    assert not faults


def drawn(frames):
    """The text of one set of frames, once it has been scrolled to and has come to rest."""
    frames.scroll_into_view_if_needed()
    frames.locator("[data-draws]").first.wait_for(state="attached")
    frames.evaluate(_SETTLE)
    text = frames.inner_text()
    assert "could not be drawn" not in text
    return " ".join(text.split())


def tour(frames):
    """The text at every tab, or at every entry of the first list."""
    texts = [drawn(frames)]
    for tab in (tabs := frames.get_by_role("tab").all()):
        tab.click()
        texts.append(drawn(frames))
    for chooser in [] if tabs else frames.get_by_role("combobox").all()[:1]:
        for index in range(chooser.locator("option").count()):
            chooser.select_option(index=index)
            texts.append(drawn(frames))
    return texts


def fits(page):
    width = page.viewport_size["width"]
    return page.evaluate("document.documentElement.scrollWidth") <= width
