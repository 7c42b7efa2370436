"""The console in Chromium, as an operator uses it."""

import io
import json
import re
import subprocess

from PIL import Image
from playwright.sync_api import expect

from harness import servers
from harness.browser import open_console, sign_in, visit
from jobmesh.ledger.access import keys
from jobmesh.ledger.history import samples


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def state_of(api, job):
    return api.admin.get(f"/v1/jobs/{job}").json()["state"]


def test_a_session_spans_tabs_and_ends_with_its_key(api, browser, http):
    with open_console(browser, f"{api.url}/console#/schedules") as page:
        sign_in(page, f"jm_{'0' * 12}_{'0' * 48}")
        expect(page.get_by_role("alert")).to_contain_text("unknown, expired or revoked")
        sign_in(page, f' export JOBMESH_API_KEY="{http.key}" ')
        expect(page.get_by_text("No schedules yet")).to_be_visible()

        other = page.context.new_page()
        other.goto(api.url)
        press(other, "Sign out")
        sign_in(page, http.key)
        expect(other.get_by_role("navigation")).to_be_visible()

        with api.connect() as conn:
            keys.revoke(conn, keys.id_of(http.key))
        for tab in (page, other):
            expect(tab.get_by_role("alert")).to_contain_text("revoked")
            assert tab.evaluate("sessionStorage.length") == 0


def test_the_overview_opens_with_history(api, page):
    with api.connect() as conn:
        samples.add_work(conn, [samples.Work("billing", 24_000, 1200, 25_200, 6300)], 600)
    visit(page, "queues/billing")
    for title, reading in (("Throughput", "40/s"), ("Failures", "2/s"), ("Wait", "250 ms")):
        chart = page.get_by_role("img", name=f"{title} over time")
        chart.hover()
        chart.press("ArrowLeft")
        expect(page.locator("time-chart", has=chart).locator(".readout")).to_contain_text(f"billing{reading}")
    expect(page.get_by_text("No dispatcher is running")).to_be_visible()


def test_a_job_is_found_followed_and_replayed(api, http, page):
    job = api.submit(http, args={"order": 2**70})
    token = api.start(job)
    page.keyboard.press("/")
    page.keyboard.type(f"{job}\n")
    expect(page.get_by_text(str(2**70))).to_be_visible()

    line = {"time": "2026-01-01T00:00:00Z", "level": "INFO", "message": "halfway there"}
    api.report(job, token, 42, log=[line])
    expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "42")
    expect(page.get_by_text("halfway there")).to_be_visible()

    api.finish(
        job, "failed", token, error={"type": "KeyError", "message": "sku", "traceback": "line 7, in pack"}
    )
    expect(page.locator(".error")).to_contain_text("line 7, in pack")
    press(page, "Replay")
    press(page, "Cancel")
    press(page, "Cancel job")
    expect(page.locator(".heading .badge")).to_have_text("Cancelled")
    api.sql("UPDATE jobmesh.jobs SET expires_at = now() WHERE id = %s RETURNING id", job)
    expect(page.locator(".notice")).to_contain_text("expires_at passed")
    expect(page.get_by_role("button", name="Replay")).to_have_count(0)
    assert state_of(api, job) == "cancelled"


def test_search_pages_and_acts_on_the_counted_jobs_alone(api, http, page):
    batch = [{"type": "team.any", "args": {}, "tags": ["a&b"]}] * 60
    oldest = http.post("/v1/jobs/batch", json={"jobs": batch}).json()["jobs"][0]["id"]
    bystander = api.submit(http)
    page.keyboard.type("gj")
    page.get_by_label("Tag", exact=True).fill("a&b")
    press(page, "Search")
    expect(page.get_by_role("link", name="Older")).to_have_attribute("href", re.compile("tag="))
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(10)

    press(page, "Cancel matching")
    expect(page.get_by_role("dialog")).to_contain_text("Cancel 60 jobs?")
    latecomer = api.submit(http, tags=["a&b"])
    press(page, "Cancel 60 jobs")
    expect(page.get_by_text("Cancelled 60 jobs.")).to_be_visible()
    assert [state_of(api, job) for job in (oldest, bystander, latecomer)] == ["cancelled", "queued", "queued"]


def test_deleting_a_cause_takes_its_count(api, http, page):
    jobs = [api.submit(http) for _ in range(4)]
    for job, kind in zip(jobs, ["Doomed"] * 3 + ["Spared"], strict=True):
        api.finish(job, "failed", error={"type": kind, "message": f"no account {job}"})
    visit(page, "dead")
    press(page.get_by_role("article").filter(has_text="Doomed"), "Delete group")
    field = page.get_by_label("Type 3 to confirm")
    field.fill("4")
    field.press("Enter")
    assert not field.evaluate("field => field.validity.valid")
    assert state_of(api, jobs[0]) == "dead"
    field.fill("3")
    field.press("Enter")
    expect(page.get_by_role("article").filter(has_text="Doomed")).to_have_count(0)
    assert [http.get(f"/v1/jobs/{job}").status_code for job in jobs] == [404, 404, 404, 200]


def test_a_cause_is_listed_and_not_deleted_past_the_confirmed_count(api, http, page):
    *early, late, other = (api.submit(http) for _ in range(4))
    error = {"type": "Rejected", "message": "the receiver answered 401"}
    api.finish(other, "failed", error=error | {"message": "the receiver answered 503"})
    for job in early:
        api.finish(job, "failed", error=error)
    visit(page, "dead")
    page.get_by_role("article").filter(has_text="answered 401").get_by_role("link", name="List jobs").click()
    expect(page.get_by_role("row").filter(has_text="Rejected")).to_have_count(2)
    press(page, "Delete matching")
    field = page.get_by_label("Type 2 to confirm")
    field.fill("2")
    api.finish(late, "failed", error=error)
    field.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("nothing was changed")
    press(page, "Back")
    assert [state_of(api, job) for job in (*early, late, other)] == ["dead"] * 4


def test_pictures_video_and_pdfs_are_previewed(api, http, page, tmp_path):
    picture, document, clip = io.BytesIO(), io.BytesIO(), tmp_path / "clip.mp4"
    Image.new("RGB", (40, 30)).save(picture, "PNG")
    Image.new("RGB", (50, 100)).save(
        document, "PDF", save_all=True, append_images=[Image.new("RGB", (25, 100))]
    )
    source = ["-f", "lavfi", "-i", "color=size=64x48:duration=0.2"]
    subprocess.run(["ffmpeg", "-v", "error", *source, "-pix_fmt", "yuv420p", clip], check=True)
    contents = {"a.png": picture.getvalue(), "b.pdf": document.getvalue(), "c.mp4": clip.read_bytes()}
    contents["broken.pdf"] = b"%PDF-1.7\nand no more"
    files = [http.post("/v1/files", params={"name": n}, content=c).json()["id"] for n, c in contents.items()]

    visit(page, f"jobs/{api.submit(http, args={'files': files})}")
    expect(page.get_by_alt_text("a.png")).to_have_js_property("naturalWidth", 40)
    expect(page.locator("video")).to_have_js_property("videoWidth", 64)
    expect(page.get_by_alt_text("b.pdf")).to_have_js_property("naturalWidth", 800)
    press(page, "Next page")
    expect(page.get_by_alt_text("b.pdf")).to_have_js_property("naturalWidth", 400)
    expect(page.get_by_text("the PDF is damaged")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Download a.png")
    assert download.value.path().read_bytes() == contents["a.png"]


def submit_workflow(http, parents):
    steps = {name: {"type": "team.any", "args": {}, "after": after} for name, after in parents.items()}
    return http.post("/v1/workflows", json={"steps": steps}).raise_for_status().json()["id"]


def test_a_small_workflow_is_drawn_step_by_step(http, page):
    submit_workflow(http, {"load": ["clean", "get"], "clean": ["get"], "get": []})
    visit(page, "workflows")
    page.get_by_role("link", name="team.any").first.click()
    expect(page.locator(".drawing path")).to_have_count(3)
    lefts = [page.locator(".node", has_text=name).bounding_box()["x"] for name in ("get", "clean", "load")]
    assert lefts == sorted(set(lefts))
    page.locator(".node", has_text="clean").click()
    expect(page.get_by_role("link", name="Step clean")).to_be_visible()


def test_a_workflow_of_ten_thousand_steps_is_folded(http, page):
    parts = {f"part{number}": ["split"] for number in range(9998)}
    visit(page, f"workflows/{submit_workflow(http, {'split': [], **parts, 'merge': list(parts)})}")
    expect(page.locator(".node")).to_have_count(3)
    page.get_by_role("button", name="9,998 steps").click()
    expect(page.get_by_role("button", name="All 9,998")).to_be_visible()
    expect(page.locator("tbody tr")).to_have_count(50)


FOLD_RANDOM_GRAPHS = """async () => {
    const { fold } = await import("/console/static/lib/graph-folding.js");
    const { layOut } = await import("/console/static/lib/graph-layout.js");
    let seed = 1;
    const below = (bound) => (seed = (seed * 48271) % 2147483647) % bound;
    const graphs = [1, 2, 9, 25, 26, 300, 10000].flatMap((count) => [1, 3, 400, count].map((reach) => {
        const steps = Array.from({ length: count }, (_, id) => ({ id, type: below(30) }));
        const edgeTo = (id) => [id - 1 - below(Math.min(id, reach)), id];
        const edges = steps.slice(1).flatMap(({ id }) => [edgeTo(id), edgeTo(id)]);
        const { nodes, links } = fold(steps, edges);
        layOut(nodes, links);
        return {
            count,
            steps: nodes.flatMap((node) => node.steps.map((step) => step.id)),
            places: nodes.map((node) => `${node.x} ${node.y}`),
            paths: links.map((link) => link.path).join(""),
        };
    }));
    return JSON.stringify(graphs);
}"""


def test_any_graph_folds_to_few_nodes_that_hold_each_step_once(page):
    for graph in json.loads(page.evaluate(FOLD_RANDOM_GRAPHS)):
        assert sorted(graph["steps"]) == list(range(graph["count"]))
        assert len(set(graph["places"])) == len(graph["places"]) <= 240
        assert "NaN" not in graph["paths"] + "".join(graph["places"])


def test_schedules_and_limits_are_changed_and_audited(api, http, page):
    schedule = {"every_seconds": 5400, "job": {"type": "team.any", "args": {}}}
    http.put("/v1/schedules/sync/hourly", json=schedule).raise_for_status()
    listed_minutes = ",".join(map(str, range(0, 60, 2)))  # As Celery's crontab(minute="*/2") is stored.
    long = {"cron": f"{listed_minutes} 0 1 1 *", "job": schedule["job"]}
    http.put("/v1/schedules/long", json=long).raise_for_status()
    visit(page, "schedules")
    expect(page.get_by_text("Every 1 h 30 min")).to_be_visible()
    assert page.locator(".scrolls").evaluate("table => table.scrollWidth <= table.clientWidth")
    press(page, "Pause sync/hourly")
    expect(page.get_by_role("button", name="Resume sync/hourly")).to_be_visible()
    press(page, "Run sync/hourly now")
    press(page.get_by_role("dialog"), "Run now")
    expect(page.locator("tbody").get_by_text("Queued")).to_be_visible()
    assert http.get("/v1/schedules/sync/hourly").json()["paused"]

    visit(page, "queues")
    for name, rate in (("billing", "2.5"), ("billing.charge", "7")):
        press(page, f"Limit {name}")
        page.get_by_label("Jobs that may start each second").fill(rate)
        press(page, "Save")
        expect(page.get_by_role("cell", name=f"{rate}/s")).to_be_visible()

    visit(page, "audit")
    newest_first = ["type.limit", "queue.limit", "schedule.run", "schedule.pause"]
    expect(page.locator("tbody tr:nth-child(-n+4) .tag")).to_have_text(newest_first)


def test_a_phone_gets_every_page_without_sideways_scrolling(api, browser, http):
    job = api.submit(http, args={"text": "x" * 500}, tags=["y" * 200])
    api.finish(job, "failed", error={"type": "Long", "message": "z" * 500})
    phone = {"viewport": {"width": 380, "height": 700}, "color_scheme": "dark"}
    with open_console(browser, api.url, api.admin.key, **phone) as page:
        sections = [link.get_attribute("href")[2:] for link in page.locator("nav a").all()]
        for address in [*sections[1:], sections[0], f"jobs/{job}"]:
            visit(page, address)
            expect(page.locator(f"nav [aria-current][href='#/{address.partition('/')[0]}']")).to_be_visible()
            expect(page.locator(".skeleton")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth") <= 380, address

        expect(page.locator("html")).to_have_css("background-color", "rgb(13, 15, 20)")
        press(page, "Switch theme")
        page.reload()
        expect(page.locator("html")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_a_page_says_when_the_ledger_is_down_and_recovers(page):
    expect(page.get_by_role("link", name="billing", exact=True)).to_be_visible()
    servers.postgres().freeze()
    try:
        expect(page.get_by_role("alert")).to_contain_text("The ledger is unavailable")
        expect(page.get_by_role("link", name="billing", exact=True)).to_be_visible()
    finally:
        servers.postgres()
    expect(page.get_by_role("alert")).to_have_count(0)
