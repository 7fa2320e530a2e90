"""Drive an exported page in Chromium. Needs Playwright, but not pytest."""

import io
import shutil
from contextlib import contextmanager

import numpy as np
import torch
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from geodgs.render.images import from_pixels

BARS = 48  # pixels, above and below the picture
WIDTH = 512  # at least, as room for the controls
expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--disable-quic"]  # WebGL with no GPU
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


class Viewer:
    """The page, opened from its file with no network, at one pixel for each of the camera's."""

    def __init__(self, browser, folder, manifest):
        self.camera, self.problems = manifest.frames[0].camera, []
        size = {"width": max(WIDTH, self.camera.width), "height": self.camera.height + 2 * BARS}
        self.page = page = browser.new_page(viewport=size, offline=True, reduced_motion="reduce")
        page.on("pageerror", self.problems.append)
        page.on("console", lambda line: line.type == "error" and self.problems.append(line.text))
        page.goto((folder / manifest.page).as_uri())
        expect(page.locator("#frame:not(:empty), .failed")).to_be_visible()
        assert not self.problems

    def picture(self, position, index=None):
        self.page.fill("#scrub", str(position))
        expect(self.page.locator("#frame")).to_have_text(str(position if index is None else index))
        pixels = np.array(Image.open(io.BytesIO(self.page.screenshot())).convert("RGB"))
        left = (pixels.shape[1] - self.camera.width) // 2
        assert not self.problems
        return from_pixels(pixels[BARS:-BARS, left : left + self.camera.width], torch.device("cpu"))

    def expect_filmed(self, is_filmed):
        expect(self.page.locator("#filmed")).to_have_attribute(
            "aria-pressed", str(is_filmed).lower()
        )
