"""The pages in a real browser."""

import shutil

import numpy as np
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

import difftest
from difftest.analysis.observations import Link, Slice, Step
from difftest.bisection.outputs.output_map import map_output
from difftest.report.record import Case
from difftest.report.verdict import Verdict
from difftest.workload.model import Buffer
from tests.report.conftest import CORPUS, sweep_of

HOSTILE = "</script><img src=x onerror=alert(1)>'\"\x1b[2J"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-gpu"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a verdict's page. The test fails on any error, dialog or request."""
    page, trouble, path = browser.new_page(), [], tmp_path / "report.html"
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happening: trouble.append(happening))
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request))

    def open_page(verdict, width=1280):
        path.write_text(difftest.render(verdict, "html"), encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    page.close()
    assert trouble == []


def test_a_lane_shows_its_own_values_by_mouse_or_keyboard(opened, swizzled):
    page = opened(swizzled)
    assert page.locator(".lanes .differs").all_inner_texts() == [str(lane) for lane in range(32, 64)]
    assert "WRITE_MASK" in page.inner_text(".source")
    page.get_by_label("Lane 47, differs").click()
    assert page.locator("#differences tr[data-lane]:visible").count() == 1
    assert page.locator("#operands td").all_inner_texts()[:2] == ["v1 lane 47", "0x00000005"]
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    assert page.locator("#operands td").all_inner_texts()[:2] == ["v1 lane 48", "0x00000006"]
    page.keyboard.press("Space")
    assert page.locator("#differences tr[data-lane]:visible").count() == 32
    assert page.locator("#no-difference").is_hidden()
    page.get_by_label("Lane 3, active").click()
    assert page.inner_text("#no-difference").strip() == "Lane 3 is the same on both sides."


def test_an_operand_links_to_its_writer_however_long_ago(opened):
    page = opened(difftest.bisect(CORPUS / "tdm-iterate-bounds/workload.toml", "fault:tdm-iterate-bounds"))
    link = page.locator("#operands a").first
    link.click()
    assert page.locator(".linked td").all_inner_texts()[1:3] == [link.inner_text(), "s_mov_b32 s32, 1"]
    assert "(a+0x100)" in page.inner_text("#operands")
    deciding = page.locator(".fields .deciding td:first-child").all_inner_texts()
    assert {"tensor_dim0", "global_addr_increment"} <= set(deciding) and "lds_addr" not in deciding
    assert page.locator(".fields tr").nth(1).get_attribute("class") == "deciding"


def test_a_click_on_the_heat_map_says_who_stored_the_element(opened, half_done):
    page = opened(half_done)

    def click(row, column):
        size = page.locator("#heat").bounding_box()["width"] / 64
        page.click("#heat", position={"x": (column + 0.5) * size, "y": (row + 0.5) * size})
        return page.inner_text("#element")

    # By gemm.cl, row 21 of a tile belongs to waves 2 and 3, and to the second quarter of their lanes.
    for words in ("arg2[21,35]", "lane 19 of wave 2 of workgroup 1,0,0", "global_store_dword"):
        assert words in click(21, 35)
    assert page.locator(".workgroups .wrong").get_attribute("title") == "wave 2: 1 wrong element"
    click(31, 2)
    page.keyboard.press("ArrowDown")
    assert page.locator("#element dd").all_inner_texts()[:2] == ["arg2[32,2]", "poison"]
    assert "nothing" in page.inner_text("#element")
    pictures = set()
    for borders in ("workgroups", "waves", "nothing"):
        page.select_option("#borders", borders)
        pictures.add(page.evaluate("document.querySelector('#heat').toDataURL()"))
    assert len(pictures) == 3


def test_a_history_hides_addresses_until_asked(opened):
    page = opened(difftest.why(CORPUS / "gemm/gemm.toml", "c[3,17]"))
    values = page.locator(".history tr:visible").count()
    assert "v_mfma" in page.inner_text(".history")
    page.check(".history input")
    assert page.locator(".history tr:visible").count() > values


def test_a_tile_is_drawn_against_its_tensor(opened):
    page = opened(difftest.bisect(CORPUS / "tdm-iterate-bounds/workload.toml", "fault:tdm-iterate-bounds"))
    assert "constant offset" not in page.inner_text("main")  # the sides mask other elements, at the same addresses
    tensor, last = (page.locator(f"rect.{name}").last.bounding_box() for name in ("tensor", "part"))
    # The third pass covers elements 64 to 95 of 75.
    assert (tensor["x"] + tensor["width"] - last["x"]) / last["width"] == pytest.approx(11 / 32, abs=0.02)


def test_a_sweep_of_80000_cases_filters_and_sorts_with_few_elements(opened):
    page = opened(sweep_of(80_000))
    assert page.locator(".causes .badge").all_inner_texts() == ["80 failed", "800 unsupported", "79,120 passed"]
    page.select_option("#order", "time")
    assert "79.999 s" in page.locator("#cases summary").first.inner_text()
    page.select_option("#order", "name")
    page.get_by_role("button", name="80 failed").click()
    page.click("#more")
    assert page.locator("#cases details").count() == 80
    page.fill("#search", "wrong 79007")
    assert page.inner_text("#matches") == "1 of 80,000"
    page.click("#cases summary")
    page.click("#cases .copy")
    assert page.evaluate("String(getSelection())") == "difftest replay library.dat --solution 79007"
    assert page.evaluate("document.querySelectorAll('*').length") < 500


def test_a_sweep_is_filtered_by_phrase_and_stays_sorted_after_back(opened):
    page = opened(sweep_of(2000))
    assert page.locator(".causes button").first.inner_text() == "2 failed D is wrong in ... elements"
    page.fill("#search", "Solution 97")
    assert page.locator("#cases .name").all_inner_texts() == ["solution 97 at 131,77,1,97"]
    page.click("#cases summary")
    page.click("#cases .copy")
    expect(page.locator("#cases .copy")).to_have_text("Copy")
    page.fill("#search", "")
    page.select_option("#order", "time")
    page.goto("about:blank")
    page.evaluate("history.back()")
    expect(page.locator("#cases summary").first).to_contain_text("1.999 s")


def test_a_sweep_lists_its_worst_cases_without_scripts(browser, tmp_path):
    (path := tmp_path / "report.html").write_text(difftest.render(sweep_of(2000), "html"), encoding="utf-8")
    page = browser.new_page(java_script_enabled=False)
    page.goto(path.as_uri())
    assert "solution 7 at" in page.locator("details:visible").first.inner_text()
    assert "the other 1,800 cases" in page.inner_text("main")


def test_no_kind_of_page_is_wider_than_a_phone(opened, swizzled, half_done):
    hazard = difftest.run(CORPUS / "hazards/early-barrier/faulty.toml", hazards=True)
    unsupported = Verdict.of_unsupported(difftest.UnsupportedError("x" * 500))
    for verdict in (swizzled, half_done, hazard, unsupported, sweep_of(200), difftest.run(CORPUS / "gemm/gemm.toml")):
        page = opened(verdict, width=375)
        assert page.inner_text("h1") == verdict.summary.replace("`", "")
        assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_store_is_not_drawn_as_the_culprit(opened):
    workload = difftest.load_workload(CORPUS / "lds-direct-offset/workload.toml")
    workload.buffers["result"].expect.values[0, 0] += 1
    page = opened(difftest.bisect(workload))
    assert page.inner_text("h2") == "The store of a wrong element"
    assert page.locator(".lanes").count() == 0


def test_names_stay_text(opened, swizzled):
    picture = swizzled.output_map
    stores = tuple(replace(store, instruction=HOSTILE) for store in picture.stores)
    page = opened(
        replace(
            swizzled,
            summary=HOSTILE,
            next_command=HOSTILE,
            divergence=replace(swizzled.divergence, kernel=HOSTILE, instruction=HOSTILE),
            sources=tuple(replace(each, file=HOSTILE, text=HOSTILE) for each in swizzled.sources),
            output_map=replace(picture, buffer=HOSTILE, stores=stores),
            results=(Case(name=HOSTILE, status="failed", reason=HOSTILE, command=HOSTILE),),
        )
    )
    for selector in ("h1", ".source", "#element", ".causes", "#cases .name"):
        assert HOSTILE.replace("\x1b", "\\x1b") in page.inner_text(selector)
    assert page.locator("img").count() == 0


def test_the_page_works_in_a_notebooks_frame(browser, half_done):
    page = browser.new_page()
    page.set_content(half_done._repr_mimebundle_()["text/html"])
    assert "arg2[21,35]" in page.frame_locator("iframe").locator("#element dd").first.inner_text()


def test_a_page_is_under_2_mb_however_much_there_is(swizzled):
    random = np.random.default_rng(0)
    ours, theirs = random.random((2, 1500, 2000))
    picture = map_output("c", Buffer(ours), theirs, np.ones(ours.size, bool), ("A", "B"), None)
    text = "v_mfma_f32_16x16x16f16 a[0:3], v[100:101], v[102:103], a[0:3]"
    places = [
        {"dispatch": 0, "workgroup": (x, y, 0), "wave": x % 16, "step": x * y, "pc": 4 * y, "instruction": text}
        for x, y in random.integers(0, 10_000, (len(picture.places), 2)).tolist()
    ]
    stores, writers = tuple(Step(**place) for place in places), tuple((nth, nth % 64) for nth in range(len(places)))
    links = tuple(
        Link(**each, executions=9, lanes=(1,), result="v1 = 0x1", steers=bool(each["wave"])) for each in places
    )
    divergence = swizzled.divergence
    verdict = replace(
        swizzled,
        output_map=replace(picture, stores=stores, writers=writers),
        slices=tuple(Slice(side=side, element="c[0,0]", value="1", links=links) for side in "AB"),
        divergence=replace(divergence, kernel="k" * 10**6, differences=divergence.differences * 16),
        launches=(replace(swizzled.launches[0], workgroups=(10**4, 10**4, 10), workgroup_size=(1024, 1, 1)),),
    )
    assert len(difftest.render(verdict, "html").encode()) < 2_000_000


@pytest.mark.parametrize("shape", [(), (1,), (70_001,), (3, 5, 700), (50_000, 3)], ids=str)
def test_one_wrong_element_is_never_lost_from_the_map(shape):
    ours, wrong = np.ones(shape, np.float32), np.zeros(shape, bool).reshape(-1)
    wrong[-1] = True
    picture = map_output("c", Buffer(ours), ours + wrong.reshape(shape), wrong, ("A", "B"), None)
    assert len(picture.places) <= 128 * 128
    cells = zip(picture.places, picture.levels, picture.values, strict=True)
    assert [cell for cell in cells if cell[1] > 0] == [(ours.size - 1, 4, ("1.0", "2.0"))]
