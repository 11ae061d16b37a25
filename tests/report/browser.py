"""Headless Chromium, driven over the WebDriver protocol on loopback."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import time
import urllib.request

import pytest

_FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, body=None, method=None):
    data = None if body is None else json.dumps(body).encode()
    with _DIRECT.open(urllib.request.Request(url, data, method=method), timeout=120) as response:
        return response.read().decode()


def eventually(look, seconds=60):
    """The first true value of `look()`."""
    deadline = time.monotonic() + seconds
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return seen


class Browser:
    def __init__(self, session):
        self.session = session

    def open(self, url):
        fetch(f"{self.session}/url", {"url": "about:blank"})
        self.errors()  # those of the last page
        fetch(f"{self.session}/url", {"url": url})

    def resize(self, width, height=900):
        fetch(f"{self.session}/window/rect", {"width": width, "height": height})

    def text(self, selector):
        return "\n".join(self.each(selector))

    def value(self, expression):
        reply = fetch(f"{self.session}/execute/sync", {"script": f"return {expression}", "args": []})
        return json.loads(reply)["value"]

    def each(self, selector, expression="node.innerText"):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(node => {expression})")

    def errors(self):
        log = json.loads(fetch(f"{self.session}/se/log", {"type": "browser"}))["value"]
        return [entry["message"] for entry in log if entry["level"] == "SEVERE"]


@contextlib.contextmanager
def chromium(profile):
    binary = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not (binary and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver on PATH")
    flags = [*_FLAGS.split(), "disable-sync", "window-size=1200,900", f"user-data-dir={profile}"]
    flags += ["no-sandbox"] * (os.geteuid() == 0)
    options = {"goog:chromeOptions": {"binary": binary, "args": flags}, "goog:loggingPrefs": {"browser": "ALL"}}
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            port = next(found[1] for line in driver.stdout if (found := re.search(r"successfully on port (\d+)", line)))
            home = f"http://127.0.0.1:{port}/session"
            started = json.loads(fetch(home, {"capabilities": {"alwaysMatch": options}}))
            browser = Browser(f"{home}/{started['value']['sessionId']}")
            try:
                yield browser
            finally:
                fetch(browser.session, method="DELETE")
        finally:
            driver.terminate()
