"""The profile page, as a real Chromium shows it."""

import contextlib
import queue
import re
import shutil

import pytest

from weftline import engine, jit, ops, profiler

sync_api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = sync_api.expect

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
PATIENCE = 30_000  # Milliseconds. Only a failing test waits so long.
PATH_ROW = 55  # Pixels from the canvas's top.
AWKWARD_NAMES = [
    "</script><script>document.title = 'run'</script>",
    "<!--<script>",
    "<img src=x onerror=\"document.title = 'run'\">",
    "\"'`&amp; $data ${style} \\",
    "line\u2028break",
    "__proto__",
    "constructor",
    "lone \ud800",
]

# How many pixels of the canvas have the colour of a CSS property, once it is next drawn.
COUNT_PIXELS = """async (property) => {
    await new Promise(requestAnimationFrame);
    const hex = getComputedStyle(document.body).getPropertyValue(property).trim();
    const wanted = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
    const canvas = document.querySelector("canvas");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let at = 0; at < data.length; at += 4) count += wanted.every((x, i) => data[at + i] === x);
    return count;
}"""


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("there is no chromium on the PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(has_touch=True)


@pytest.fixture
def show(tab, tmp_path):
    """Opens a profile, or some markup. The page must log nothing, and ask for nothing."""
    path, complaints, requests = tmp_path / "run.html", [], []
    listeners = {
        "console": lambda x: x.type == "error" and complaints.append(x.text),
        "pageerror": lambda x: complaints.append(str(x)),
        "request": lambda x: requests.append(x.url),
    }

    def show(content, width=1200, scheme="light"):
        if isinstance(content, str):
            path.write_text(content)
        else:
            content.save_html(path)
        tab.set_viewport_size({"width": width, "height": 900})
        tab.emulate_media(color_scheme=scheme)
        tab.goto(path.as_uri())
        if not isinstance(content, str):
            expect(tab.locator("#status:visible", has_text="Loading")).to_have_count(0)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert complaints == []
    assert set(requests) == {path.as_uri()}


def work(amount=400_000):
    sum(range(amount))


def fail():
    raise ValueError("as planned")


def wait_for_all():
    with contextlib.suppress(engine.OperatorError):
        engine.waitall()


@pytest.fixture(scope="module")
def chain():
    """Each operator depends on the one before, so the critical path is known."""
    data = engine.Var("data")
    with profiler.profile() as p:
        for name in ["load", "step", "step", "step", "store"]:
            engine.push(work, writes=[data], name=name)
        engine.push(fail, writes=[data], name="check")
        engine.push(work, writes=[data], name="publish")
        wait_for_all()
    return p


def range_of(page):
    return tuple(float(page.get_attribute("#range", f"data-{end}")) for end in ("from", "to"))


def span_of(page):
    first, last = range_of(page)
    return last - first


def point_at(page, share, y=PATH_ROW):
    """On the screen, at this share of the plot's width."""
    box, names = page.locator("canvas").bounding_box(), 170
    return box["x"] + names + share * (box["width"] - names), box["y"] + y


def turn_wheel(page, amount):
    before = page.get_attribute("#range", "data-to")
    page.mouse.wheel(0, amount)
    expect(page.locator("#range")).not_to_have_attribute("data-to", before)


def names_in_table(page):
    return page.locator("tbody td:first-child").all_text_contents()


def selection(page):
    return page.locator("#details bdi")


def test_the_figures_count_outcomes_and_lead_to_them(show, chain):
    page = show(chain)
    expect(page.locator("#operators")).to_have_text("Operators71 failed, 1 skipped")
    expect(page.locator("#notes")).to_be_empty()
    page.get_by_role("button", name="1 failed").click()
    expect(page.locator("#details h2")).to_contain_text("checkfailed")
    page.get_by_role("button", name="1 skipped").click()
    expect(page.locator("#details")).to_contain_text(re.compile("publishskipped.*never ran"))


def test_the_wheel_zooms_about_the_pointer_and_a_drag_pans(show, chain):
    page = show(chain)
    whole = range_of(page)
    x, y = point_at(page, 0.25)
    page.mouse.move(x, y)
    turn_wheel(page, -300)
    first, span = range_of(page)[0], span_of(page)
    assert span < (whole[1] - whole[0]) / 2
    assert first + span / 4 == pytest.approx(0.75 * whole[0] + 0.25 * whole[1], abs=span / 100)

    page.mouse.down()
    page.mouse.move(x - 200, y, steps=2)
    page.mouse.up()
    assert range_of(page)[0] == pytest.approx(first + span / 5, abs=span / 100)
    expect(selection(page)).to_have_count(0)
    page.click("#reset")
    assert range_of(page) == pytest.approx(whole)


def test_keys_and_a_pinch_zoom(show, chain):
    page = show(chain)
    whole = span_of(page)
    page.keyboard.press("+")
    assert span_of(page) == pytest.approx(whole / 1.5)
    page.keyboard.press("0")
    (x, y), touch = point_at(page, 0.5), page.context.new_cdp_session(page)
    for kind, reach in ("touchStart", 50), ("touchMove", 150), ("touchEnd", 0):
        fingers = [{"x": x + side * reach, "y": y, "id": side + 1} for side in (-1, 1) if reach]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.evaluate("new Promise(requestAnimationFrame)")
    assert span_of(page) == pytest.approx(whole / 3, rel=0.05)


def test_a_slice_tells_its_details_and_leads_to_its_neighbours(show, chain):
    page = show(chain)
    page.keyboard.press("]")
    page.keyboard.press("f")
    page.keyboard.press("Escape")
    expect(selection(page)).to_have_count(0)
    page.mouse.move(*point_at(page, 0.5))
    expect(page.locator("#tip bdi")).to_have_text("load")
    page.mouse.click(*point_at(page, 0.5))
    for text in "critical path, 1 of", "test_page.py:", "wait for a worker", "writesdata":
        expect(page.locator("#details")).to_contain_text(text)
    page.locator(".links", has_text="Needed by").get_by_role("button").click()
    expect(selection(page)).to_have_text("step")
    expect(page.locator(".links", has_text="Depends on").get_by_role("button")).to_have_text("load")


def test_a_search_dims_narrows_and_steps(show, chain):
    page = show(chain)
    page.keyboard.press("/")
    page.keyboard.type("STE")
    expect(page.locator("#matches")).to_have_text("3 matches")
    assert names_in_table(page) == ["step"]
    page.keyboard.press("Shift+Enter")
    expect(page.locator("#matches")).to_have_text("3 of 3")
    expect(page.locator(".links", has_text="Needed by")).to_contain_text("store")
    page.keyboard.press("Escape")
    page.locator("tbody").get_by_role("button", name="load").click()
    expect(page.locator("#matches")).to_have_text("1 match")


def test_the_table_sorts_both_ways(show, chain):
    page = show(chain)
    page.get_by_role("button", name="Count").click()
    names = names_in_table(page)
    assert (names[0], names[-1]) == ("step", "publish")
    page.get_by_role("button", name="Name").click()
    assert names_in_table(page) == sorted(names)
    page.get_by_role("button", name="Name").click()
    assert names_in_table(page) == sorted(names, reverse=True)


def test_memory_has_a_curve_and_its_holders(show):
    with profiler.profile() as p, profiler.scope("weights"):
        kept = ops.ones((1024, 256))
        engine.waitall()
    page = show(p)
    del kept
    expect(page.locator("#peak")).to_contain_text("1.05 MB")
    expect(page.locator(".holder").first).to_contain_text("weights:")
    assert page.evaluate(COUNT_PIXELS, "--memory") > 0


def test_names_stay_text(show):
    with profiler.profile() as p:
        for name in AWKWARD_NAMES:
            domain = profiler.Domain(name)
            with domain.new_task("task"):
                engine.push(work, writes=[engine.Var(name)], args=(1,), name=name)
            domain.new_counter(name, 10**300)
            domain.new_marker(name).mark()
        engine.waitall()
    page = show(p)
    # As code units, since a lone surrogate would not survive the way back from the browser.
    shown = page.locator("tbody td:first-child").evaluate_all(
        "(cells) => cells.map((x) => x.textContent.split('').map((unit) => unit.charCodeAt(0)))"
    )
    assert set(AWKWARD_NAMES) <= {"".join(map(chr, units)) for units in shown}
    for name in AWKWARD_NAMES[:-1]:
        page.fill("#search", name)
        page.keyboard.press("Enter")
        assert selection(page).text_content() == name
    assert page.title() == "Weftline profile"
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_an_empty_profile_says_so(show):
    with profiler.profile() as p:
        pass
    expect(show(p).locator("#status")).to_contain_text("Nothing was recorded")


def test_a_single_marker_is_enough_for_a_timeline(show):
    with profiler.profile() as p:
        profiler.Domain("training").new_marker("epoch").mark()
    page = show(p)
    for key in "].f+":
        page.keyboard.press(key)
    assert page.evaluate(COUNT_PIXELS, "--accent") > 0
    assert "NaN" not in page.inner_text("main")


def test_a_capped_recording_says_so(show):
    with profiler.profile(max_events=5) as p:
        for _ in range(20):
            engine.push(work, args=(1,))
    expect(show(p).locator("#notes")).to_contain_text("15 events were dropped")


def test_it_is_dark_and_fits_in_a_narrow_window(show, chain):
    page = show(chain, width=360, scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    assert page.evaluate(COUNT_PIXELS, "--card") > 10_000
    page.click("#theme")
    expect(page.locator("html")).to_have_attribute("data-theme", "light")
    assert page.evaluate(COUNT_PIXELS, "--card") > 10_000


def test_hundreds_of_tracks_scroll_under_a_small_canvas(show):
    started = queue.SimpleQueue()
    with profiler.profile() as p:
        for number in range(300):
            engine.push_async(started.put, name=f"request {number}")
        for done in [started.get() for _ in range(300)]:
            done()
    page = show(p)
    assert page.locator("canvas").bounding_box()["height"] < 900
    page.fill("#search", "request")
    page.keyboard.press("Shift+Enter")
    assert page.locator("#scroller").evaluate("(box) => box.scrollTop") > 5000


@jit.kernel
def nothing() -> None:
    pass


@pytest.mark.thorough
def test_a_hundred_thousand_events_load_and_zoom(show, tmp_path):
    variables, bound = [engine.Var() for _ in range(8)], nothing.bind()
    with profiler.profile() as p:
        for number in range(99_999):
            engine.push(bound, writes=[variables[number % 8]], name=f"op {number % 5000}")
            if number == 50_000:
                engine.push(fail)
        wait_for_all()
    page = show(p)
    assert (tmp_path / "run.html").stat().st_size < 4e6
    expect(page.locator("#operators strong")).to_have_text("100,000")
    assert page.evaluate(COUNT_PIXELS, "--failed") > 50  # One among them all is not merged away.
    whole = span_of(page)
    page.mouse.move(*point_at(page, 0.5))
    for _ in range(5):
        turn_wheel(page, -400)
    assert span_of(page) < whole / 100
    assert len(names_in_table(page)) == 50
    page.click("#next-page")
    expect(page.locator("#page")).to_contain_text("51 to 100 of 5,00")
    page.fill("#search", "op 4321")
    expect(page.locator("#matches")).to_have_text("20 matches")


def test_a_notebook_gets_a_working_page_in_a_sandbox(show, chain):
    page = show(f"<!doctype html><link rel=icon href=data:,>{chain._repr_html_() * 2}")
    assert page.locator("iframe").first.get_attribute("sandbox") == "allow-scripts"
    first, second = (page.locator("iframe").nth(at).content_frame for at in (0, 1))
    first.get_by_role("button", name="1 failed").click()
    expect(selection(first)).to_have_text("check")
    expect(second.locator("#operators strong")).to_have_text("7")
    expect(selection(second)).to_have_count(0)
