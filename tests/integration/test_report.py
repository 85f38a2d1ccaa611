"""Reports on real runs, in a real browser."""

import os
import re
import shutil
import time
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from condorctl_core.laptop.journal import Journal
from condorctl_core.model.records import JobRecord, RunRecord, TaskRecord
from support.cli import condorctl, enter_project, submitted, write
from support.workflow import GATED

HOSTILE = "<a href='//x.invalid'>&lt;</a></script><img src=x onerror=alert(1)>%{y}{{7*7}}"
CLIPBOARD = ["clipboard-read", "clipboard-write"]
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "Install chromium."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=FLAGS.split(), chromium_sandbox=os.geteuid() != 0
        )


@contextmanager
def report(browser, folder, *arguments, **device):
    """The page. It must raise no error, open no dialog and ask for nothing but itself."""
    file = folder / condorctl("report", *arguments, cwd=folder).stdout.strip()
    problems, requests = [], []
    with browser.new_context(offline=True, permissions=CLIPBOARD, **device) as context:
        context.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("dialog", lambda dialog: (problems.append(dialog), dialog.dismiss()))
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        yield page
    assert problems == []
    assert requests == [file.as_uri()]


def labels(page, plot):
    return page.locator(f"#{plot} .label").all_text_contents()


def ticks(page, plot):
    return page.locator(f"#{plot} .tick").all_text_contents()


def bars(page, plot):
    """How many bars were drawn, by phase."""
    outlines = page.locator(f"#{plot} [data-phase]").evaluate_all(
        """paths => paths.filter(path => path.getBoundingClientRect().width > 0).map(path => [
            path.dataset.phase, path.getAttribute("d").split("M").length - 1])"""
    )
    return dict(outlines)


def tooltip(page, plot):
    page.locator(f"#{plot} .background").hover(force=True)
    expect(page.locator("#tooltip")).to_be_visible()
    return page.locator("#tooltip").text_content()


def test_a_workflow_is_summed_up_and_its_block_is_accepted(project, browser):
    project.write(
        """
        rule roomy:
            output: "roomy"
            resources: mem_mb=1500, gpus=1
            shell: "sleep 5.1; touch {output}"
        rule broken:
            output: "broken"
            resources: mem_mb=100
            shell: "echo '<img src=x>' >&2; exit 7"
        """
    )
    output = project.run("--keep-going", "roomy", "broken", succeeds=False)
    assert output.count("On the pool: 2 jobs (1 failed)") == 1
    # The event log counts in whole seconds.
    assert float(re.search(r"([\d.]+) s running", output)[1]) >= 4
    assert re.search(r"roomy asked for 1.46 GB of memory and used \d+ MB. Try `mem_mb=128`", output)
    run_id = re.search(r"condorctl-core report (\w+)", output)[1]

    with report(browser, project.folder, run_id) as page:
        assert sorted(labels(page, "by-rule")) == ["broken", "roomy"]
        assert all(name.endswith(".pool.test") for name in labels(page, "by-node"))
        assert bars(page, "by-rule")["running"] >= 1
        assert bars(page, "by-node")["transferring"] >= 2
        expect(page.locator("#memory")).to_contain_text("MB of 1.46 GB")
        expect(page.locator("#GPU")).to_contain_text("not reported, of 1")
        expect(page.locator("#troubles")).to_contain_text("with exit code 7")
        expect(page.locator("#troubles pre")).to_have_text("<img src=x>")
        expect(page.locator("h1")).to_contain_text("Failed: 2 jobs")
        cause = page.locator(page.get_by_role("link", name="broken").get_attribute("href"))
        expect(cause).to_contain_text("with exit code 7")
        assert cause.bounding_box()["y"] < page.locator("#timeline").bounding_box()["y"]
        page.get_by_role("button", name="Copy").click()
        expect(page.locator("#copy")).to_have_text("Copied")
        block = page.evaluate("navigator.clipboard.readText()")

    phone = {"viewport": {"width": 390, "height": 800}, "color_scheme": "dark"}
    with report(browser, project.folder, run_id, **phone) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator("#by-node .background").bounding_box()["width"] > 220
        assert page.locator("#memory .too-large .request").bounding_box()["width"] > 300
        expect(page.locator("body")).to_have_css("background-color", "rgb(18, 22, 29)")

    project.write(files={"profile/config.yaml": block})
    planned = project.run("--profile", "profile", "--dry-run", "--force", "roomy")
    assert "mem_mb=128," in planned


@pytest.mark.slow
def test_a_run_that_goes_on_or_was_killed(project):
    project.write(f'rule waits:\n    output: "out"\n    resources: {GATED}\n    shell: "touch out"')
    with project.start() as snakemake:
        snakemake.await_text(" is job ")
        page = condorctl("report", cwd=project.folder).stdout.strip()
        assert "This run is still going" in (project / page).read_text()
    condorctl("report", cwd=project.folder)
    text = (project / page).read_text()
    assert "Stopped early:</span> 1 job (1 unfinished)" in text
    assert "This run stopped" in text


def test_a_hostile_name_stays_text(pool, browser, tmp_path, monkeypatch):
    folder = tmp_path / "project"
    enter_project(pool, folder, monkeypatch)
    write(folder, {"job.sh": "exit 3"})
    cluster = submitted("job.sh", "--job-name", HOSTILE)
    assert condorctl("status", cluster, check=False).returncode == 1
    with report(browser, folder, cluster) as page:
        assert labels(page, "by-rule") == [HOSTILE[:27] + "…"]
        assert labels(page, "memory") == [HOSTILE]
        assert HOSTILE in tooltip(page, "by-rule")
        expect(page.locator("#troubles")).to_contain_text(f"{HOSTILE} failed with exit code 3")
        assert page.locator("img, a:not([href='#trouble-1'])").count() == 0


def swipe(page, start, right, down):
    """With a finger, so that the browser decides whether that is a scroll."""
    session, began = page.context.new_cdp_session(page), time.time()

    def touch(kind, step, points):
        # With given times the finger is quick, however busy this machine is.
        event = {"type": kind, "touchPoints": points, "timestamp": began + 0.004 * step}
        session.send("Input.dispatchTouchEvent", event)

    for step in range(11):
        point = {"x": start["x"] + right * step / 10, "y": start["y"] + down * step / 10}
        touch("touchMove" if step else "touchStart", step, [point])
    touch("touchEnd", 11, [])


def test_the_page_by_touch(browser, tmp_path):
    run = RunRecord("a" * 16, "workflow", "pool", "schedd", "", "", started=0)
    log = tmp_path / "stderr"
    log.write_text("first\n" + "more\n" * 14 + "x" * 300)
    records = [run]
    for index, (name, seconds) in enumerate([("steady", 60), ("quick", 1)] * 15):
        moments = {"submitted": 0, "started": 60 + index, "ended": 120 + index}
        details = {"state": "exited", "moments": moments, "node": "n", "granted": {"memory": 1024}}
        task = {"delivered": 200, "commands": 1, "command_seconds": seconds, "memory_mb": 300}
        if index == 29:
            task |= {"failure": "failed.", "stderr": str(log)}
        records += [
            JobRecord(str(index), run.id, run.id, "", 1, index, False, **details),
            TaskRecord(str(index), 0, "", name, f"n={index}", False, **task),
        ]
    with Journal() as journal:
        journal.save(records)
    phone = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
    with report(browser, tmp_path, **phone) as page:
        advice = page.locator("#advice")
        expect(advice).to_contain_text(
            "steady used at most 300 MB of its 1 GB of memory. mem_mb=384"
        )
        expect(advice).to_contain_text("No advice on the memory of quick: too short to judge")
        expect(page.locator("#troubles")).to_contain_text(f"All is in {log}")
        assert page.locator("#troubles pre").evaluate("pre => pre.scrollWidth <= pre.clientWidth")

        surface, details = page.locator("#by-rule .background"), page.locator("#tooltip")
        show_all, whole = page.locator("#by-rule-all"), ticks(page, "by-rule")
        surface.tap(position={"x": 100, "y": 10})
        expect(details).to_contain_text("steady (n=0)")
        box = details.bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 390

        corner = surface.bounding_box()
        start = {"x": corner["x"] + 50, "y": corner["y"] + 10}
        swipe(page, start, right=120, down=12)
        expect(show_all).to_be_visible()
        expect(details).to_be_hidden()
        assert ticks(page, "by-rule") != whole
        page.set_viewport_size({"width": 390, "height": 760})
        page.evaluate("new Promise(done => requestAnimationFrame(done))")
        show_all.tap()
        expect(show_all).to_be_hidden()
        assert ticks(page, "by-rule") == whole

        surface.evaluate("surface => surface.scrollIntoView({block: 'center'})")
        corner, scrolled = surface.bounding_box(), page.evaluate("scrollY")
        swipe(page, {"x": corner["x"] + 50, "y": corner["y"] + 200}, right=40, down=-180)
        page.wait_for_function(f"() => scrollY > {scrolled} + 100")
        expect(show_all).to_be_hidden()
        assert ticks(page, "by-rule") == whole


@pytest.mark.lowest
@pytest.mark.slow
def test_many_jobs_are_all_drawn_in_one_shape(browser, tmp_path):
    run = RunRecord("a" * 16, "workflow", "pool", "schedd", "", "", started=0)
    records = [run]
    for index in range(2_000):
        moments = {"submitted": 0, "started": 60 + index, "ended": 600 + index}
        details = {"created": 0, "state": "exited", "moments": moments, "node": f"n{index % 50}"}
        task = {"delivered": 630 + index, "failure": "failed." if index % 8 == 0 else None}
        records += [
            JobRecord(str(index), run.id, run.id, "", 1, index, False, **details),
            TaskRecord(str(index), 0, "", f"rule{index % 3}", f"n=\udcff{index}", False, **task),
        ]
    with Journal() as journal:
        journal.save(records)
    with report(browser, tmp_path) as page:
        assert bars(page, "by-rule")["running"] == bars(page, "by-node")["running"] == 2_000
        assert "rule1 (n=\\udcff" in tooltip(page, "by-rule")
        expect(page.locator("#troubles")).to_contain_text("And 50 more.")

        whole = ticks(page, "by-rule")
        surface = page.locator("#by-rule .background")
        corners = {"source_position": {"x": 200, "y": 20}, "target_position": {"x": 300, "y": 60}}
        surface.drag_to(surface, force=True, **corners)
        assert ticks(page, "by-rule") != whole
        assert "rule0 (n=" in tooltip(page, "by-rule")
        surface.dblclick(force=True)
        assert ticks(page, "by-rule") == whole
