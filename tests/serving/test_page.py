from dataclasses import replace

import pytest
from selenium.webdriver.common.keys import Keys

from ppdet_lite.structures import Category
from tests.metrics.browser import chromium
from tests.runtime.patches import picture, square
from tests.serving.servers import encoded, metric, png, serving, site, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.needs("browser")]

DROP = """
const data = new DataTransfer();
data.items.add(new File([new Uint8Array(arguments[0])], "photo.png"));
const drop = new DragEvent("drop", {dataTransfer: data, bubbles: true});
document.querySelector("#drop").dispatchEvent(drop);
"""
POST = """
const [url, bytes, done] = arguments;
fetch(url, {method: "POST", mode: "no-cors", body: new Uint8Array(bytes)}).finally(done);
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as driver:
        yield driver


def test_a_photograph_is_dropped_and_the_threshold_moved(browser, predictor, tmp_path):
    def find(selector):
        return browser.find_element("css selector", selector)

    def drawn():
        return find("img").is_displayed() and find("img").get_attribute("src")

    classes = (Category(0, "<b>猫</b>"), Category(1, "green"))
    with serving(replace(predictor, classes=classes), token="secret") as url:
        browser.get(url.replace("//", "//me:secret@"))
        wait_until(lambda: browser.title == "cells")
        browser.execute_script(DROP, list(encoded(picture(square(5)) + picture(square(0)) // 2)))
        wait_until(drawn)
        assert find("table").text == "green 0.90"
        first = drawn()
        find("#threshold").send_keys(Keys.HOME)
        wait_until(lambda: drawn() != first)
        assert find("table").text == "green 0.90\n<b>猫</b> 0.45"

        (text := tmp_path / "text.png").write_text("text")
        find("#file").send_keys(str(text))
        wait_until(lambda: "not a JPEG" in find("#error").text)
        assert not drawn() and not find("table").text


def test_a_page_of_another_origin_cannot_run_the_model(browser, predictor):
    with serving(predictor) as url, site({"/": b"<!doctype html>"}) as other:
        for origin, images in ((other.url, 0), (url, 1)):
            browser.get(origin)
            browser.execute_async_script(POST, f"{url}/predict", list(png(1)))
            assert metric(url, "ppdet_batch_size_sum") == images
