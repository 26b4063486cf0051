"""The page in a real browser, driven over Chromium's DevTools pipe."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count

import pytest
from report_cases import CASES, CROWD, GROUPS, NASTY, made_up_learning

import opebench as ob
from opebench.report.document import Document, Table

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    *("--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-pipe"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
COMPLAINTS = ("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")
MEASURE = """(() => {
  document.querySelectorAll("details").forEach(each => each.open = true);
  const all = [...document.querySelectorAll("body *")];
  return {
    width: document.documentElement.scrollWidth,
    spilling: all.filter(x => !x.matches(".scroll") && x.scrollWidth > x.clientWidth + 1
      && x.clientWidth).map(x => x.tagName),
    scrolling: all.filter(x => x.matches(".scroll") && x.scrollWidth > x.clientWidth).length,
    headers: [...document.querySelectorAll("thead")].map(x => [...x.rows[0].cells]
      .map(entry => entry.innerText)),
    images: [...document.images].map(x => x.naturalWidth > 0 && x.width <= innerWidth),
    scripts: document.scripts.length,
    text: document.body.innerText,
  };
})()"""


class Tab:
    def __init__(self, process):
        self.process, self.ids, self.buffer, self.events = process, count(1), b"", []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        message = {"id": next(self.ids), "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self._read()).get("id") != message["id"]:
            pass
        return answer["result"]

    def open(self, path, width):
        """Returns what the page asked for besides itself, its complaints, and its measures."""
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width < 600}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Log.clear")
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self._sent("Page.loadEventFired"):
            self._read()
        found = self.call("Runtime.evaluate", expression=MEASURE, returnByValue=True)
        urls = [each["request"]["url"] for each in self._sent("Network.requestWillBeSent")]
        asked = [url for url in urls if url != path.as_uri() and not url.startswith("data:")]
        return asked, self._sent(*COMPLAINTS), found["result"]["value"]

    def _sent(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def _read(self):
        while b"\0" not in self.buffer:
            self.buffer += (more := self.process.stdout.read1())
            assert more, "chromium stopped"
        message, self.buffer = self.buffer.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]


@contextmanager
def browser(profile):
    # Chromium reads commands from descriptor 3 and answers on 4.
    shell = ["sh", "-c", 'exec timeout 300 "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    command = [*shell, CHROMIUM, *FLAGS, f"--user-data-dir={profile}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with browser(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def test_a_request_and_an_error_would_be_noticed(tab, tmp_path):
    (page := tmp_path / "page.html").write_text('<img src="gone.png"><script>null.x</script>')
    asked, complaints, _ = tab.open(page, 1280)
    assert asked == [(tmp_path / "gone.png").as_uri()]
    assert complaints


@pytest.mark.parametrize("case", ["words", "estimated"])
def test_the_page_is_offline_quiet_and_fits_a_desktop_and_a_phone(case, tab, tmp_path):
    page = ob.report(CASES[case](tmp_path / "run"))[0]
    (alone := tmp_path / "sent").mkdir()
    page = page.rename(alone / page.name)
    for width in (1280, 360):
        asked, complaints, found = tab.open(page, width)
        assert (asked, complaints, found["scripts"], found["spilling"]) == ([], [], 0, [])
        assert found["width"] <= width
        assert found["images"] == [True] * {"words": 5, "estimated": 5}[case]
        assert NASTY in found["text"]
        assert found["text"].endswith("opebench report run-again")


@pytest.mark.parametrize("width", [1920, 1280, 1024])
def test_wide_tables_fit_a_desktop_without_scrolling(width, tab, tmp_path, monkeypatch):
    monkeypatch.setattr("opebench.report.write.plots_of", lambda result: [])
    graph = made_up_learning(tmp_path / "graph", ["ce", *CROWD[:7], "broken"], GROUPS)
    found = tab.open(ob.report(graph, versus="ce")[0], width)[2]
    assert (found["scrolling"], found["spilling"]) == (0, [])
    scores, _, *versus = found["headers"]
    assert len(scores) == 11
    assert [name for header in versus for name in header[1::2]] == scores[1:9]
    assert all(header[0] == "over" and header[-1] == "p" for header in versus)
    headers = [[name.format(k) for k in range(30)] for name in ("{}", "model_greedy_{}", NASTY)]
    tables = [Table("", names, [["0.1234"] * 30]) for names in headers]
    monkeypatch.setattr("opebench.report.write.document_of", lambda *_: Document(tables, []))
    assert tab.open(ob.report(graph)[0], width)[2]["scrolling"] == 0
