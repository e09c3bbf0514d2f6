"""Each script of the page in Firefox. Playwright drives only its own build of that, so this uses Mozilla's driver."""

import shutil

import pytest

import difftest
from tests.report.conftest import sweep_of

marionette = pytest.importorskip("marionette_driver.marionette")  # it needs Python 3.12 or older
Wait = pytest.importorskip("marionette_driver").Wait


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox")
    folder = tmp_path_factory.mktemp("firefox")
    driver = marionette.Marionette(bin=program, headless=True, port=0, workspace=str(folder), gecko_log=str(folder))
    driver.start_session()
    yield driver
    driver.cleanup()


@pytest.fixture
def opened(firefox, tmp_path):
    """Opens a verdict's page, and returns a function that finds its elements."""

    def open_page(verdict):
        (path := tmp_path / "report.html").write_text(difftest.render(verdict, "html"), encoding="utf-8")
        firefox.navigate(path.as_uri())
        Wait(firefox, 60).until(lambda _: find("body[data-ready]"))
        return find

    def find(selector):
        return firefox.find_elements("css selector", selector)

    return open_page


def test_lanes_links_and_the_heat_map(opened, swizzled):
    find = opened(swizzled)
    find(".lanes button")[47].click()
    assert [cell.text for cell in find("#operands td")[:2]] == ["v1 lane 47", "0x00000005"]
    assert sum(row.is_displayed() for row in find("#differences tr[data-lane]")) == 1
    find(".lanes button")[3].click()
    assert find("#no-difference")[0].text == "Lane 3 is the same on both sides."
    find("#operands a")[0].click()
    assert "v_lshrrev_b32" in find(".linked")[0].text
    find("#heat")[0].click()
    assert "global_store_dword" in find("#element")[0].text


def test_a_sweep(opened, firefox):
    find = opened(sweep_of(2000))
    find("#search")[0].send_keys("solution 97")
    assert [name.text for name in find("#cases .name")] == ["solution 97 at 131,77,1,97"]
    find("#search")[0].clear()
    find("#order option")[2].click()
    firefox.navigate("about:blank")
    firefox.go_back()
    Wait(firefox, 60).until(lambda _: [each for each in find("#cases summary")[:1] if "1.999 s" in each.text])
