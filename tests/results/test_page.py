"""The HTML page, in a real browser."""

import re
from contextlib import ExitStack

import pytest
from samples import HOSTILE, check, failing, rung, sound_checks, tier_checks, torchvet, write_run

from torchvet.results.text import printable

expect = pytest.importorskip("playwright.sync_api").expect

from browser import NoChromium, chromium  # noqa: E402

expect.set_options(timeout=15_000)
WRONG = "operators::test_backward[add-float32]"
MEASURED = {"placement": "fallback", "fallbacks": ["aten::mul"], "error": 0.25, "left_out": {"too large": 2}}
CURVE = {"name": "host memory", "unit": "bytes", "leaks": True, "points": [[10, 0], [20, 2**20], [30, 2**21]]}
CACHE = {**CURVE, "leaks": False, "window": 10, "points": [[10, 0], [20, 162 * 2**20], [30, 162 * 2**20]]}
# Whether the focused link is wholly in the window, and nothing lies over its corners.
FOCUS_IS_SEEN = """() => {
  const link = document.activeElement, box = link.getBoundingClientRect();
  const corners = [[box.left + 3, box.top + 3], [box.right - 3, box.bottom - 3]];
  return corners.every(([x, y]) => link.contains(document.elementFromPoint(x, y)));
}"""
# Of each text against the nearest background behind it, by WCAG's formula.
LEAST_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (value) => (value / 255 <= 0.04045 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (node) => {
    const colour = channels(getComputedStyle(node).backgroundColor);
    return colour[3] === 0 ? behind(node.parentElement) : colour;
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  const texts = [...document.body.querySelectorAll("*")].filter((node) => node.checkVisibility() && hasText(node));
  const ratios = texts.map((node) => light(channels(getComputedStyle(node).color)) / light(behind(node)));
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    acme = [
        *tier_checks(),
        check("operators::test_errors[roll]", "crash"),
        check("operators::test_forward[roll-float32]", "pass", measured={"placement": "device"}),
        check("operators::test_forward[nn.functional.layer_norm-float32]", "pass"),
        check("operators::test_forward[nn.functional.scaled_dot_product_attention-float32]", "pass"),
        check("operators::test_pairs[lstm]", "unsupported"),
        check("leaks::cache", "pass", measured={"curves": [CACHE]}),
        # Enough for a second block of details, and a map that is drawn in parts.
        *(check(f"operators::test_forward[op{n // 30}-int{n % 30}]", "pass") for n in range(2100)),
        check("operators::test_forward[add-float32]", "pass", measured={"placement": "device"}),
        check("operators::test_forward[add-float16]", "unsupported"),
        check(WRONG, "fail", "differs\n  at kernel.c:7", promise="Adds.", reproducer="import torch", measured=MEASURED),
        check("leaks::loop", "fail", measured={"curves": [CURVE], "host memory, bytes per step": 102400.0}),
        check("streams::wait", "skip"),
        *(rung(size, speedup) for size, speedup in ((1, 0.5), (2, 1), (4, 2), (8, 4))),
    ]
    write_run(folder, "acme", acme, options={"seed": 7})
    write_run(folder, "cut", [check("streams::wait", "pass")], ended=False, planned={"streams": 3, "leaks": 1})
    write_run(folder, "dml", available=False, reason=HOSTILE)
    odd = check(f"device::it's {HOSTILE}", "fail", HOSTILE, promise=HOSTILE, measured={HOSTILE: HOSTILE, "curves": [1]})
    write_run(folder, "odd", [odd, rung(1, 2, workload=HOSTILE)], device_name=HOSTILE, versions={"torch": HOSTILE})
    elu = failing("models::test_calls[gat-training-float32]", "elu", "backward", reproducer="print('elu')")
    areas = [check(f"area{number}::x", "pass") for number in range(20)]
    write_run(folder, "xla", [*(one for one in sound_checks() if one.id != elu.id), elu, *areas])
    assert torchvet("report", folder, "--out", folder, "--format=html").exit_code == 0
    return (folder / "index.html").as_uri()


@pytest.fixture(scope="module")
def tab(report):
    """Whatever the tests do with it, it must fetch nothing and raise nothing."""
    with ExitStack() as stack:
        try:
            browser = stack.enter_context(chromium())
        except NoChromium as error:
            pytest.skip(str(error))
        page, trouble = browser.new_page(offline=True, viewport={"width": 1280, "height": 720}), []
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: request.url.startswith(report) or trouble.append(request.url))
        yield page
        assert trouble == []


@pytest.fixture
def examine(tab, report):
    def go(address):
        tab.goto(report + address)
        tab.evaluate("new Promise(requestAnimationFrame)")
        expect(tab.locator("main")).not_to_have_attribute("aria-busy", "true")
        return tab

    return go


def test_a_link_opens_one_check_with_all_that_is_known_of_it(examine):
    view = examine(f"#check?column=acme&id={WRONG}").locator(".check")
    for words in ("fail", "Adds.", "at kernel.c:7", "import torch", "by fallback", "aten::mul", "0.25", "too large: 2"):
        expect(view).to_contain_text(words)
    expect(view).to_contain_text(f"torchvet check --backend acme --seed 7 '{WRONG}'")
    expect(view.locator(".peers")).to_contain_text("cut: no result")
    expect(examine("#check?column=acme&id=gone").locator("#view")).to_contain_text("no record of this check")


def test_the_first_screen_answers_both_questions(examine):
    page = examine("#overview")
    rows = page.locator("#answers tbody tr")
    expect(rows.nth(0).locator(".answer")).to_contain_text(["For basic models", "Yes"])
    expect(rows.nth(0)).to_contain_text("mlp from size 4")
    expect(rows.nth(1)).to_contain_text("cut short")
    expect(rows.nth(1).locator(".answer")).to_contain_text(["Not established", "Not measured"])
    expect(rows.nth(3).locator(".answer").first).to_contain_text("Yes, except: The gradient of ELU is silently wrong")
    expect(rows.nth(3)).to_be_in_viewport()
    expect(rows.nth(3).locator(".mark").first).to_have_class("mark doubt")
    expect(rows.nth(4)).to_contain_text("Unavailable")
    expect(page.locator("#overview h2")).to_contain_text(["Can I train", "kind of model", "worst defects", "Tiers"])


def test_only_a_cell_of_passes_is_green_and_every_cell_has_words(examine):
    cells = (
        examine("#overview")
        .locator("#matrix tr", has=examine("#overview").get_by_role("link", name="streams"))
        .locator("td")
    )
    expect(cells).to_contain_text(["1 skip", "2 notrun", "not run", "pass", "not run"])
    expect(cells).to_have_class(["none", "doubt", "empty", "good", "empty"])


def test_the_keyboard_drills_down_from_a_cell_and_comes_back(examine):
    page = examine("#overview")
    cell = page.locator("#matrix a[href='#checks?column=acme&area=leaks']")
    cell.press("Enter")
    expect(page.locator("#view h2")).to_be_focused()
    for _ in range(7):  # past the six filters
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".check h2")).to_have_text("leaks::loop")
    page.go_back()
    expect(page.get_by_role("link", name="leaks::loop")).to_be_focused()
    page.go_back()
    expect(cell).to_be_focused()


def test_search_and_filters_narrow_the_list_and_live_in_the_address(examine):
    page = examine("#overview")
    page.keyboard.press("/")
    page.keyboard.type("KERNEL.c add\n")
    expect(page.locator(".checks code")).to_have_text([WRONG])
    page.get_by_label("Search", exact=True).fill("wait")
    expect(page.locator(".checks .mark")).to_contain_text(["skip", "pass"])
    page.locator("select[name=outcome]").select_option("nopass")
    expect(page.locator(".checks .mark")).to_contain_text(["skip"])
    assert page.url.endswith("#checks?q=wait&outcome=nopass")
    expect(page.locator("#view")).to_contain_text("cut: 3 planned checks left no record")
    expect(examine("#checks?column=cut&tier=inference").locator(".notice").last).to_contain_text("checks did not run")


def test_a_long_list_has_pages(examine):
    page = examine("#checks?column=acme&area=operators&page=21")
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pager")).to_contain_text("Page 22 of 22")
    expect(page.locator(".checks tbody tr")).to_have_count(8)


def test_the_operator_map_shows_the_worst_form_and_takes_arrow_keys(examine):
    page = examine("#operators")
    expect(page.locator(".map tbody tr")).to_have_count(75)
    page.get_by_label("add, float32: wrong").press("ArrowRight")
    expect(page.get_by_label("add, float16: unsupported")).to_be_focused()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(page.locator(".checks code")).to_have_text([WRONG, "operators::test_forward[add-float32]"])
    expect(examine("#operators?support=wrong").locator(".map tbody th")).to_have_text(["add"])


def test_the_speed_chart_has_intervals_and_marks_the_crossover(examine):
    chart = examine("#speed?column=acme").locator(".chart")
    expect(chart.locator(".interval")).to_have_count(4)
    expect(chart).to_contain_text("crossover: size 4")

    def middle(selector, place=0):
        box = chart.locator(selector).nth(place).bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    assert middle(".crossover")[0] == pytest.approx(middle(".point", 2)[0], abs=1)
    assert middle(".point", 0)[1] > middle(".reference")[1] > middle(".point", 2)[1]
    expect(examine("#speed?workload=mlp training, float32").locator("figure h4")).to_have_text(["acme"])


def test_a_leak_has_a_rising_curve(examine):
    figure = examine("#memory").locator("figure").first
    expect(figure).to_contain_text("leaks +100 KB a step")
    heights = [float(point.split(",")[1]) for point in figure.locator("polyline").get_attribute("points").split()]
    assert heights[0] > heights[1] > heights[2]
    expect(examine("#memory?column=cut").locator("#view .notice")).to_contain_text("no curve: 1 notrun")


def test_text_from_a_backend_stays_text(examine):
    page = examine("#checks?column=odd")
    page.locator(".checks a").click()
    expect(page.locator(".check pre").first).to_have_text(printable(HOSTILE))
    expect(page.locator(".check pre").nth(-2)).to_contain_text("""odd 'device::it'\\''s </script>""")
    for address in (page.url[page.url.index("#") :], "#speed", "#defects", "#checks?column=dml", "#overview"):
        expect(examine(address).locator("main > div:visible")).to_contain_text(printable(HOSTILE))
        assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]


def test_a_models_cell_leads_to_its_defects_and_their_scripts(examine):
    page = examine("#overview")
    expect(page.get_by_label("gat, inference on xla: right")).to_be_visible()
    page.get_by_label("gat, training on xla: wrong").click()
    page.locator("#view").get_by_role("link", name="The gradient of ELU").click()
    for words in ("print('elu')", "Make the call on the CPU", "gat-training-float32"):
        expect(page.locator(".check")).to_contain_text(words)
    page.locator(".causes a").click()
    expect(page.locator(".causes")).to_have_text("The gradient of ELU is silently wrong")
    expect(examine("#defect?column=xla&number=9").locator("#view h2")).to_have_text("No such defect")


def test_the_map_hides_no_failure_and_has_recurrent_layers(examine):
    page = examine("#operators?column=acme")
    expect(page.locator(".totals tbody tr td").nth(1)).to_have_text("1")
    expect(page.get_by_label("lstm, combined conditions: unsupported")).to_have_count(1)
    page.get_by_label("roll, invalid arguments: crashes or hangs").click()
    expect(page.locator(".checks code")).to_have_text(["operators::test_errors[roll]"])


def test_arrow_keys_reach_a_cell_with_no_neighbour_and_back_returns_to_it(examine):
    page = examine("#operators?column=acme")
    expect(page.locator(".map tbody tr")).to_have_count(75)
    page.get_by_label("add, float32").focus()
    page.keyboard.press("ArrowDown")
    expect(page.get_by_label("lstm, combined")).to_be_focused()
    last = page.get_by_label("op9, int3:")
    last.press("Enter")
    expect(page.locator("#view h2")).to_have_text("Checks")
    page.go_back()
    expect(last).to_be_focused()
    assert page.evaluate(FOCUS_IS_SEEN)


@pytest.mark.parametrize("query", ["layer_norm acme", "LayerNorm", "F.layer_norm", "torch.nn.LayerNorm()", "sdpa"])
def test_an_operator_is_found_by_its_usual_names(examine, query):
    expect(examine(f"#checks?q={query}").locator(".checks tbody tr")).to_have_count(1)
    expect(examine(f"#operators?q={query}").locator(".map tbody tr")).to_have_count(1)


def test_the_speed_view_explains_its_axes_in_usual_words(examine):
    view = examine("#speed?column=acme").locator("#view")
    expect(view.locator(".y-title")).to_contain_text("multiple of the CPU")
    expect(view).to_contain_text("Size 8 is width 512, batch 128.")
    assert not re.search("ladder|rung|further behind", view.inner_text())


def test_a_curve_that_grew_says_so_and_marks_what_was_judged(examine):
    figure = examine("#memory").locator("figure").last
    expect(figure).to_contain_text("grew, and was level for the last 10 steps")
    band, line = (figure.locator(part).bounding_box() for part in (".judged", "polyline"))
    assert band["width"] == pytest.approx(line["width"] / 2, abs=3)


def test_a_copy_button_resets_and_the_link_can_be_copied(examine):
    page = examine(f"#check?column=acme&id={WRONG}")
    button = page.get_by_label("Copy: Link to this check")
    button.click()
    expect(button).to_have_text(re.compile("Copied|Selected"))
    expect(button).to_have_text("Copy")
    expect(page.locator(".check pre").last).to_contain_text("index.html#check?column=acme")
    expect(examine("#check").locator("#view h2")).to_have_text("No check is named")


def test_on_a_phone_the_matrix_is_one_tab_stop_and_keeps_its_names_and_the_focus_in_view(examine):
    page = examine("#overview")
    page.set_viewport_size({"width": 390, "height": 700})
    expect(page.locator("#matrix a[tabindex='0']")).to_have_count(1)
    page.locator("#matrix a[href='#checks?area=operators']").focus()
    for key in ["ArrowRight", "ArrowDown", "ArrowRight", *["ArrowDown"] * 15, "ArrowLeft", "ArrowRight", "ArrowUp"]:
        page.keyboard.press(key)
        assert page.evaluate(FOCUS_IS_SEEN), key
    frame, names = (page.locator(one).bounding_box() for one in (".frame:has(#matrix)", "#matrix thead"))
    assert names["y"] == pytest.approx(frame["y"], abs=2)
    assert page.locator(".frame:has(#matrix)").evaluate("frame => frame.scrollTop") > 0


def test_both_themes_can_be_read_and_a_narrow_screen_needs_no_sideways_scrolling(examine):
    page = examine("#overview")
    page.set_viewport_size({"width": 375, "height": 700})
    backgrounds = set()
    for other in ("Dark theme", "Light theme"):
        for address in (
            "#overview",
            "#defects",
            "#defect?column=xla&number=1",
            "#operators?q=add",
            "#checks?outcome=nopass",
            f"#check?column=acme&id={WRONG}",
        ):
            assert examine(address).evaluate(LEAST_CONTRAST) >= 4.5, address
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, address
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.get_by_role("button", name=other).click()
    assert len(backgrounds) == 2
