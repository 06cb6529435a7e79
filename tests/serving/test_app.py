import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
from helpers import free_port, save, texture
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from meddistill.servers import running
from meddistill.serving.bundle import Card
from meddistill.serving.predictor import Predictor

MARKUP = "<i>cyst"


@pytest.fixture(scope="module")
def port(bundle, tmp_path_factory):
    folder = shutil.copytree(bundle, tmp_path_factory.mktemp("app") / "bundle")
    Card.load(folder).model_copy(update={"classes": [MARKUP, "healthy", "nodule"]}).save(folder)
    with running(["meddistill", "serve", str(folder), "--port", str(number := free_port())], number, "/api/model"):
        yield number


def upload(port, content, name="a.png"):
    return httpx.post(f"http://127.0.0.1:{port}/api/predict", files={"file": (name, content)}, timeout=60, verify=False)


def test_fifty_clients_at_once_get_the_python_apis_answers(port, bundle, manifest):
    expected = list(Predictor(bundle).predict(*manifest["path"][:50]))
    with ThreadPoolExecutor(50) as pool:
        answers = pool.map(lambda one: upload(port, Path(one.path).read_bytes()).json()["predictions"][0], expected)
        for answer, one in zip(answers, expected, strict=True):
            assert list(answer["probabilities"].values()) == list(one.probabilities.values())


def test_a_turned_upload_matches_its_upright_twin(port, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    twins = save(tmp_path / "a.png", texture(0)), save(tmp_path / "b.png", np.rot90(texture(0)), exif=exif)
    assert upload(port, twins[0].read_bytes()).json() == upload(port, twins[1].read_bytes()).json()


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (b"no picture here", "not a PNG")])
def test_a_bad_upload_gets_a_clear_4xx(port, content, cause):
    response = upload(port, content)
    assert response.status_code == 422 and cause in response.json()["detail"]


def test_an_oversized_upload_is_refused_before_it_is_sent(port):
    with socket.create_connection(("127.0.0.1", port), timeout=5) as client:
        client.sendall(b"POST /api/predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 999999999\r\n\r\n")
        assert b" 413 " in client.recv(100)


def test_a_foreign_host_name_is_refused(port):
    assert httpx.get(f"http://127.0.0.1:{port}/api/model", headers={"Host": "example.test"}).status_code == 400


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_the_page_in_a_browser(port, table):
    image = {"name": "<b>x.png", "mimeType": "image/png", "buffer": (table.parent / "cyst/p001_0.png").read_bytes()}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.get_by_text("For research only: not for diagnosis.")).to_be_visible()
        page.set_input_files("#files", [image, {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"hello"}])
        card = page.locator("#results section").first
        expect(card.locator(".label")).to_have_text(MARKUP)
        expect(card.locator(".name")).to_have_text("<b>x.png")
        expect(page.locator("section.bad .status")).to_contain_text("can't be read")
        card.locator(".opacity").fill("0.2")
        expect(card.locator(".heat")).to_have_css("opacity", "0.2")
        card.get_by_role("button", name="Explain with SHAP").click()
        expect(card.locator(".shap img")).to_have_count(3, timeout=90_000)
    assert not errors and all(url.startswith((f"http://127.0.0.1:{port}/", "data:")) for url in requests)
