import numpy as np
import pytest

from ppdet_lite.serving.label_studio_files import KEY_VARIABLE
from tests.serving import tasks
from tests.serving.servers import encoded, http, png, serving, site

pytestmark = pytest.mark.needs("python3.11")


def interface(*tags, labels='<Label value="Red"/><Label value="leaf" predicted_values="a,green"/>'):
    tools = "".join(f'<{tag} name="my{tag}" toName="photo">{labels}</{tag}>' for tag in tags)
    return f'<View><Image name="photo" value="$file"/>{tools}</View>'


BOXES = interface("RectangleLabels")


def ask(url, *addresses, config=BOXES):
    data = [{"id": 1, "data": {"file": address}} for address in addresses]
    request = {"tasks": data, "label_config": config, "project": "1.1", "params": {"context": None}}
    return http.post(f"{url}/predict", json=request)


def valid_regions(response, config):
    from label_studio_sdk.label_interface import LabelInterface

    assert response.ok, response.text
    results = response.json()["results"]
    assert all(map(LabelInterface(config).validate_prediction, results))
    return [one["result"] for one in results]


def regions_of(predictor, config):
    with (
        site({"/a.png": encoded(tasks.BLANK)}) as studio,
        serving(predictor, label_studio=studio.url) as url,
    ):
        return valid_regions(ask(url, "/a.png", config=config), config)[0]


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)


def test_tasks_are_labelled_in_the_projects_own_words(predictor):
    pages = {f"/ls/data/upload/1/{n}.png": png(n) for n in range(6)} | {"/ls/blank": png()}
    pages["/moved"] = "/ls/blank"
    with site(pages) as studio, serving(predictor, label_studio=f"{studio.url}/ls/") as url:
        setup = {"project": "1.1", "schema": BOXES, "access_token": "key", "hostname": "ignored"}
        assert http.post(f"{url}/setup", json=setup).json() == {"model_version": "cells"}
        assert http.post(f"{url}/webhook", json={"action": "ANNOTATION_CREATED"}).ok
        addresses = [*(f"/data/upload/1/{n}.png" for n in range(6)), f"{studio.url}/moved"]
        *found, nothing = valid_regions(ask(url, *addresses), BOXES)
    assert nothing == [] and {header for _, header in studio.seen} == {"Token key"}
    for number, [region] in enumerate(found):
        box = {"x": 25 * (number % 4), "y": 25 * (number // 4), "width": 25, "height": 25}
        label = ["Red", "leaf"][number % 2]
        assert region["value"] == box | {"rotation": 0, "rectanglelabels": [label]}


def test_a_personal_access_token_is_exchanged(predictor, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "a.b.c")
    pages = {"/api/token/refresh/": b'{"access": "short"}', "/a.png": png(1)}
    with site(pages) as studio, serving(predictor, label_studio=studio.url) as url:
        assert ask(url, "/a.png").ok
    assert studio.seen[-1] == ("/a.png", "Bearer short")


def test_nothing_is_fetched_from_elsewhere(predictor, url, tmp_path):
    (file := tmp_path / "a.png").write_bytes(png(1))
    with (
        site({"/a.png": png(1)}) as other,
        site({"/away": f"{other.url}/a.png", "/big": bytes(2 << 20), "/round": "/round"}) as studio,
        serving(predictor, label_studio=studio.url, max_body_mb=1) as own,
    ):
        host = other.url.removeprefix("http://")
        foreign = [f"{other.url}/a.png", f"//{host}/a.png", f"{studio.url}@{host}/a.png", "/away"]
        for address in (*foreign, file.as_uri(), "http://["):
            assert ask(own, address).status_code == 403, address
        for address in (str(file), f"{studio.url}//{host}/a.png"):
            assert ask(own, address).status_code == 424, address
        assert ask(own, "/round").status_code == 502
        assert ask(own, "/big").status_code == 413
        assert "--label_studio_url" in ask(url, foreign[0]).json()["error"]
    assert other.seen == []


@pytest.mark.parametrize(
    "config",
    [
        "<View>",
        '<!DOCTYPE a [<!ENTITY b "c">]><View>&b;</View>',
        interface("RectangleLabels", labels='<Label value="dog"/>'),
        interface("BrushLabels"),
    ],
)
def test_an_interface_that_does_not_fit_is_refused(url, config):
    response = http.post(f"{url}/setup", json={"schema": config})
    assert response.status_code == 400 and "labeling interface" in response.json()["error"]


def test_a_mask_becomes_a_brush_or_else_a_polygon(predictor):
    from label_studio_sdk.converter.brush import decode_rle

    model = tasks.with_masks(predictor)
    [brush] = regions_of(model, interface("RectangleLabels", "BrushLabels"))
    alpha = decode_rle(brush["value"]["rle"]).reshape(tasks.HEIGHT, tasks.WIDTH, 4)[..., 3]
    assert (alpha == 255 * tasks.MASK).all()
    [polygon] = regions_of(model, interface("RectangleLabels", "PolygonLabels"))
    corners = [[10, 10], [10, 60], [25, 10], [25, 40], [60, 40], [60, 60]]
    np.testing.assert_allclose(sorted(polygon["value"]["points"]), corners, atol=1)


def test_a_rotated_box_has_the_same_corners_for_the_sdk(predictor):
    from label_studio_sdk.converter.utils import convert_annotation_to_yolo_obb

    [region] = regions_of(tasks.with_corners(predictor), BOXES)
    corners = convert_annotation_to_yolo_obb(region | region["value"])
    np.testing.assert_allclose(np.multiply(corners, (200, 100)), tasks.CORNERS, atol=1e-3)


def test_a_classifiers_best_class_is_the_choice(predictor):
    config = interface("Choices", labels='<Choice value="red"/><Choice value="green"/>')
    [region] = regions_of(tasks.classifying(predictor), config)
    assert region["value"] == {"choices": ["green"]}


def test_the_points_that_are_seen_belong_to_their_box(predictor):
    labels = '<Label value="green"/><Label value="tip"/><Label value="tail"/>'
    config = interface("RectangleLabels", "KeyPointLabels", labels=labels)
    box, point = regions_of(tasks.with_keypoints(predictor), config)
    assert point["parentID"] == box["id"]
    assert point["value"].items() >= {"x": 25, "y": 20}.items()
    assert point["value"]["keypointlabels"] == ["tip"]
