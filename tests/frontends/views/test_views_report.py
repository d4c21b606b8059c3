"""nt report: the page as a real browser shows it. Chromium is driven over its debugging pipe."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from subjects import BLOCK, HOSTILE, HOSTILE_SHOWN, SECRET, subject, write_tensors

from harness import MIB, require_program, running, wait_until

FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, process):
        self.process = process
        self.pending = b""
        self.events = []
        self.number = 0
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Network", "Page"):
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.pending:
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "the browser has gone"
            self.pending += more
        message, _, self.pending = self.pending.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self.number += 1
        message = {"id": self.number, "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self.receive()).get("id") != self.number:
            pass
        return reply["result"]

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def resize(self, width):
        size = {"width": width, "height": 3000, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def prefer(self, scheme):
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])

    def open(self, page):
        self.resize(1200)
        self.prefer("light")
        self.events.clear()
        self.call("Page.navigate", url=page.as_uri())
        wait_until(lambda: self("location.protocol + document.readyState") == "file:complete")
        wait_until(lambda: self("location.href") == page.as_uri())

    def __call__(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def texts(self, selector):
        return self(f"[...document.querySelectorAll('{selector}')].map((each) => each.innerText)")

    def hover(self, selector, across, down):
        """What the tip then says."""
        box = self(f"document.querySelector('{selector}').getBoundingClientRect().toJSON()")
        x, y = box["x"] + across * box["width"], box["y"] + down * box["height"]
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        return self.texts("#tip")[0]

    def colour_of_map(self, across, down):
        return self(f"""(() => {{
            const map = document.querySelector("canvas");
            const at = [{across} * map.width, {down} * map.height, 1, 1];
            const bytes = [...map.getContext("2d").getImageData(...at).data].slice(0, 3);
            return "#" + bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
        }})()""")

    def colour(self, name):
        return self(f"getComputedStyle(document.body).getPropertyValue('--{name}').trim()")


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    home = tmp_path_factory.mktemp("chromium")
    command = [require_program("chromium"), *FLAGS, f"--user-data-dir={home}"]
    on_its_pipes = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1 </dev/null', "sh", *command]
    environment = {"PATH": os.environ["PATH"], "HOME": str(home)}
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with running(on_its_pipes, env=environment, **pipes) as process:
        yield Browser(process)
        process.stdin.close()
        process.wait()


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.heard("Runtime.exceptionThrown") == []
    assert len(chromium.heard("Network.requestWillBeSent")) == 1  # the page itself


@pytest.fixture
def recording(nt):
    return Path(nt.env["HOME"]) / "run.ntr"


def report(nt, recording):
    page = Path(nt("report", recording).decode().strip())
    assert page == recording.with_suffix(".html")
    return page


def test_the_page_shows_memory_tags_tensors_and_time(nt, origin, site, recording, browser):
    start = write_tensors(site / "m.safetensors", {"first": 3 * MIB, "second": 3 * MIB})
    with subject(nt, "train.py", NT_RECORD=str(recording), NT_READ_AHEAD="0") as program:
        program("alloc", 24 * MIB, "activations")
        program("alloc", 8 * MIB, "cache")
        program("map", origin.url(site / "m.safetensors"))
        program("touch", 0, start + 3 * MIB)
        program.end()
    browser.open(report(nt, recording))

    assert browser.texts("h1") == ["views_subject train.py"]
    titles = ["Memory over time", "Where the time went", "Activity", "Files", "Largest tags"]
    assert browser.texts("h2") == [*titles, "Tensors"]
    assert f"3.1 MiB\nin {origin.count('requests')} requests" in "".join(browser.texts(".figure"))
    assert browser.texts(".tag .name") == ["activations", "cache"]
    assert browser.texts(".tag .name + td + td") == ["24 MiB", "8 MiB"]
    assert browser.texts(".tensor td:nth-child(4)") == ["100%", "0%"]
    assert "Waiting: page faults" in browser.texts("td")
    assert "mapped from the cache: 3.1 MiB" in browser.hover("svg", 0.999, 0.5)
    assert browser.hover("canvas", 0.5, 0.25) == "first\nU8 [3145728], 3 MiB\n3 MiB accessed"
    assert browser.hover("canvas", 0.5, 0.75).endswith("3 MiB never fetched")

    light = browser.colour("blue")
    assert browser.colour_of_map(0.5, 0.25) == light
    assert browser.colour_of_map(0.5, 0.75) == browser.colour("none")
    browser.prefer("dark")
    wait_until(lambda: browser.colour_of_map(0.5, 0.25) == browser.colour("blue") != light)
    browser.resize(380)
    wait_until(lambda: browser("document.querySelector('canvas').width") < 380)
    assert browser("document.documentElement.scrollWidth") <= 380


def test_names_stay_text_and_secrets_stay_out(nt, origin, site, recording, browser):
    tensor = "</script><!--<script>\x1b[2J<img src=x onerror=alert(1)>"
    write_tensors(site / "<b>.safetensors", {tensor: BLOCK, "__proto__": BLOCK})
    url = f"{origin.url(site / '<b>.safetensors')}?Signature={SECRET}"
    with subject(nt, b"<i>\x1b\xff.py", url, NT_RECORD=str(recording)) as program:
        program("alloc", MIB, HOSTILE)
        program("map", url)
        program("touch", 0, 1)
        program("map", b"/" + HOSTILE, outcome=b"failed")
        program.end()
    page = report(nt, recording)
    browser.open(page)

    assert browser.texts("h1")[0].startswith(r"views_subject <i>\x1b\xff.py")
    assert browser("document.title").startswith("views_subject")
    assert HOSTILE_SHOWN in browser.texts(".tag .name")
    assert HOSTILE_SHOWN in browser.texts(".failures .message")[0]
    assert browser.texts(".tensor .name") == [tensor.replace("\x1b", r"\x1b"), "__proto__"]
    assert browser.hover("canvas", 0.5, 0.42).startswith("</script>")
    assert browser("[document.scripts.length, document.images.length]") == [2, 0]
    for text in (page.read_bytes(), recording.read_bytes()):
        assert not any(part in text for part in (SECRET.encode(), b"\x1b", b"\xff"))


def test_thousands_of_tensors_are_joined_by_layer_and_searched(
    nt, origin, site, recording, browser
):
    names = [f"layers.{i}.experts.{j}.{w}" for i in range(40) for j in range(64) for w in "uv"]
    start = write_tensors(site / "m.safetensors", dict.fromkeys(names, 1024))
    with subject(nt, NT_RECORD=str(recording)) as program:
        program("map", origin.url(site / "m.safetensors"))
        program("touch", 0, start)
        program.end()
    browser.open(report(nt, recording))

    assert browser.texts(".tensor td:nth-child(-n+2)") == [
        *("layers.*.experts.*.u", "2,560 tensors"),
        *("layers.*.experts.*.v", "2,560 tensors"),
    ]
    browser("document.querySelector('[type=checkbox]').click()")
    assert browser.texts(".tensor .name") == names[:100]
    assert browser.texts("button") == ["5,020 more rows"]
    browser("document.querySelector('[type=search]').focus()")
    browser.call("Input.insertText", text="39.experts.63")
    assert browser.texts(".tensor .name") == names[-2:]


def test_it_opens_on_the_process_that_failed(nt, origin, recording, browser):
    with subject(nt, "large.py", NT_RECORD=str(recording)) as large:
        large("alloc", 64 * MIB)
        large.end()
    with subject(nt, NT_RECORD=str(recording)) as young:
        young("map", f"{origin.base}/absent", outcome=b"failed")
    browser.open(report(nt, recording))

    assert f"pid {young.pid}" in browser.texts("header")[0]
    assert "No end was recorded" in browser.texts("header")[0]
    assert "/absent" in browser.texts(".failures")[0]
    browser("document.querySelector('.choice').click()")
    assert browser.texts("h1") == ["views_subject large.py"]
    assert browser.texts(".failures") == []


def test_a_cache_that_is_too_small_is_named_as_the_cause(nt, origin, recording, browser):
    with subject(
        nt, NT_RECORD=str(recording), NT_CACHE_LIMIT="16M", NT_HOST_LIMIT="32M"
    ) as program:
        program("map", f"{origin.base}/synthetic/{48 * MIB}/1")
        for _ in range(2):
            program("touch", 0, 48 * MIB)
        program.end()
    browser.open(report(nt, recording))
    assert "was evicted and fetched again: raise NT_CACHE_LIMIT." in browser.texts(".hint")[0]


def test_only_a_report_is_replaced(nt, recording):
    with subject(nt, NT_RECORD=str(recording)) as program:
        program("alloc", MIB)
        program.end()
    page = report(nt, recording)
    assert report(nt, recording).read_bytes() == nt("report", recording, "--output", "-")
    page.write_text("my own page")
    for path in (page, recording):
        before = path.read_bytes()
        assert "is not a report" in nt.fails("report", recording, "--output", path)
        assert path.read_bytes() == before
    assert "No space left" in nt.fails("report", recording, "--output", "/dev/full")
