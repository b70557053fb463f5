"""The explorer, as a file and in headless Chromium."""

import json
import re
import shutil

import numpy as np
import pytest

import flowgraph as fg
from flowgraph.drawing import explorer
from flowgraph.drawing.text import number

X, D = [[0.5, -1], [0.25, 1], [1, 0]], [[0], [1], [1]]
NET = fg.layered([2, 2, 1])


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    if not (program := next(found, None)):
        pytest.skip("no Chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def show(browser, tmp_path):
    """Open a page offline. It must log no error, and ask for nothing but itself."""
    context = browser.new_context(offline=True, viewport={"width": 1200, "height": 800})
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda asked: asked.url.startswith("file:") or faults.append(asked.url))

    def show(shown):
        page.goto(shown.save(tmp_path / "page.html").as_uri())
        return page

    yield show
    context.close()
    assert not faults


def branch_key(net, u, v):
    return f"branch-{list(net.edges).index((u, net.sum_of(v)))}"


def point_on(page, panel, key):
    return page.locator(f"#{panel} .hit[data-key='{key}']").evaluate(
        """path => {
            const point = path.getPointAtLength(0.25 * path.getTotalLength());
            const {x, y} = point.matrixTransform(path.getScreenCTM());
            return [x, y];
        }"""
    )


def view_box(page, panel="top"):
    return [float(part) for part in page.get_attribute(f"#{panel}", "viewBox").split()]


@pytest.mark.parametrize("panel", ["top", "bottom"])
def test_hovering_lights_the_twin_and_spells_out_the_rule(show, panel):
    page = show(fg.explore(NET, X, D))
    page.mouse.move(*point_on(page, panel, branch_key(NET, "x2", "h1")))
    glows = [page.get_attribute(f"#{side} .glow", "d") for side in ("top", "bottom")]
    assert glows[0] == glows[1]
    branch = "x2", ("h1", "sum")
    one, total = fg.gradient(NET, X[:1], D[:1])[branch], fg.gradient(NET, X, D)[branch]
    assert page.inner_text("#name") == "x2 → h1"
    assert page.text_content("#rule") == f"∂E/∂w23 = y2 · s3 = −1 × {number(-one)} = {number(one)}"
    assert number(total, 4) in page.inner_text("#note")
    page.mouse.move(0, 0)
    assert page.locator(".glow").count() == 0


def test_a_click_keeps_the_branch_and_a_drag_pans_both_pictures(show):
    page = show(fg.explore(NET, X, D))
    page.mouse.click(*point_on(page, "top", branch_key(NET, "h1", "o1")))
    before = view_box(page)
    page.mouse.move(20, 300)
    page.mouse.down()
    page.mouse.move(60, 300)
    page.mouse.up()
    assert view_box(page)[0] < before[0]
    assert page.inner_text("#name") == "h1 → o1"
    page.mouse.wheel(0, -300)
    page.wait_for_function("width => state.view.width < width", arg=before[2])
    assert view_box(page) == view_box(page, "bottom")
    page.click("#fit")
    assert view_box(page) == before


def test_everything_works_from_the_keyboard(show):
    page = show(fg.explore(NET, X, D))

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("Tab", "ArrowRight")
    stages = []
    for _ in range(5):
        press("ArrowRight")
        stages.append(page.text_content("#bottom"))
    assert ["tanh" in text for text in stages] == [True, False, False, False, False]
    assert ["s3 = " in text for text in stages] == [False, False, False, True, True]
    press("Tab", "End", "Tab", "ArrowDown")
    assert (page.inner_text("#frame-name"), page.inner_text("#name")) == ("pattern 2", "x1 → h1")
    derivative = number(fg.gradient(NET, X[2:], D[2:])["x1", ("h1", "sum")])
    label = f"#bottom text[data-key='{branch_key(NET, 'x1', 'h1')}']"
    assert page.text_content(label) == derivative
    before = view_box(page)
    press("Tab", "Tab", "Tab", "Tab", "n", "ArrowDown")
    assert page.inner_text("#name") == "x1 → h2"
    assert view_box(page)[1] > before[1]
    press("+")
    assert view_box(page)[2] < before[2]
    press("0", "Escape")
    assert (view_box(page), page.inner_text("#name")) == (before, "")


def test_the_slider_picks_a_time_step(show):
    net, x = fg.topologies.fully_recurrent(1, 2, 1), np.linspace(-1, 1, 8).reshape(2, 4, 1)
    page = show(fg.explore(net, x, -x))
    page.get_by_label("Time step").fill("6")
    assert page.inner_text("#frame-name") == "sequence 1, step 2"
    assert f"= {number(fg.forward(net, x).outputs[1, 2, 0])}" in page.text_content("#top")


@pytest.mark.parametrize("inline", [False, True])
def test_names_stay_text(show, inline):
    names = ['a"<b', "$x^$", "$data", "h:1", "</script>", "<!--<script>", "<img src=x>", ("h", 0)]
    net = fg.Network()
    net.add_output("y")
    for name in names:
        net.add_input(name)
        net.add_gain(name, "y", 1.5)
    made = fg.explore(net, np.ones((1, len(names))), [[0]])
    page = show(explorer.Explorer(made._repr_html_()) if inline else made)
    page = page.frames[1] if inline else page
    assert page.locator("option").all_text_contents()[1:] == [f"{name} → y" for name in names]
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_a_larger_network_is_shown_as_units(show):
    net = fg.layered([2, 40, 1])
    page = show(fg.explore(net, X, D))
    page.select_option("#branch", label="h7 → o1")
    assert page.locator(".glow").count() == 2
    derivative = fg.gradient(net, X[:1], D[:1])["h7", ("o1", "sum")]
    assert page.text_content("#rule").endswith(f"= {number(derivative)}")


def test_a_page_says_when_it_holds_only_some_patterns(monkeypatch):
    monkeypatch.setattr(explorer, "MAX_NUMBERS", 70)
    data = json.loads(re.search(r'json">(.*?)</script>', fg.explore(NET, X, D).html)[1])
    assert data["frames"] == ["pattern 0", "pattern 1"]
    assert "first 2 of 3" in data["notes"]


def test_saving_replaces_the_file_or_changes_nothing(tmp_path):
    page, path = fg.explore(NET, X, D), tmp_path / "page.html"
    path.write_text("old")
    with pytest.raises(UnicodeError):
        explorer.Explorer("\ud800").save(path)
    assert path.read_text() == "old"
    assert page.save(str(path)).read_text("utf-8") == page.html
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="missing"):
        page.save(tmp_path / "missing" / "page.html")


def test_refusals():
    with pytest.raises(ValueError, match="use draw_backprop"):
        fg.explore(fg.layered([2, 120, 120, 1]), X, D)
    with pytest.raises(ValueError, match="no matrix view"):
        fg.explore(NET, X, D, view="matrix")
    with pytest.raises(ValueError, match="x is empty"):
        fg.explore(NET, np.empty((0, 2)), np.empty((0, 1)))
