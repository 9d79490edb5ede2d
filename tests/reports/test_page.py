import json
import math
import random

import msgspec
import pytest

from samerun.checking.timeline import MOST_COURSES, STRETCHES, thinned
from samerun.reports.page import render_page
from samerun.result import Curve

OPEN_ALL = "document.querySelectorAll('details').forEach((one) => (one.open = true))"


def cells(page, row):
    return page.locator("#grid details[open] tr", has=page.get_by_role("rowheader", name=row, exact=True)).locator("td")


def test_a_check_leaves_a_page_with_the_verdict_cause_and_fix_first(checked, visit):
    assert checked.text.rstrip().endswith("Report: .samerun/last/report.html")
    page = visit(checked.folder / ".samerun/last/report.html")
    (cause,) = checked.result.causes
    assert page.inner_text("h1").startswith("Diverged\nat step 230, after resuming from <u>last.pt")
    assert "<img src=x>" in cause.summary
    assert page.locator("h2").first.inner_text() == cause.summary
    assert cause.fix in page.inner_text(".fix")
    assert f"{checked.script.name}:" in page.inner_text("#findings")
    assert page.locator(".fix").bounding_box()["y"] < 600


def test_the_chart_marks_saves_the_kill_and_the_first_divergence(checked, visit):
    page = visit(render_page(checked.result))
    width, left = page.locator("#runs .loss").evaluate("(svg) => [svg.clientWidth, svg.getBoundingClientRect().x]")

    def steps(selector):
        boxes = (mark.bounding_box() for mark in page.locator(f"#runs {selector}").all())
        return [round(260 * (mark["x"] + mark["width"] / 2 - left) / width) for mark in boxes]

    assert steps("line.save") == [180, 200]
    assert steps("line.first") == [230]
    assert steps(".kill") == [201]
    assert "SIGKILL in step 201" in page.inner_text("#runs")


def test_the_curves_are_equal_until_the_first_divergence_and_whole_around_it(checked):
    timeline = checked.result.timeline
    control, resume = (dict(zip(c.steps, c.losses, strict=True)) for c in (timeline.control, timeline.courses[0].curve))
    assert [control[step] == resume[step] for step in range(222, 240)] == [True] * 8 + [False] * 10


def test_the_grid_shows_each_check_at_each_step(checked, visit):
    page = visit(render_page(checked.result))
    assert page.locator("#grid details[open] thead th").nth(1).inner_text() == "222"
    assert "".join(cells(page, "losses").all_inner_texts()) == "=" * 8 + "≠" * 24
    assert "".join(cells(page, "batches").all_inner_texts()) == "=" * 32


def test_the_grid_claims_nothing_for_the_part_of_a_step_that_a_kill_cut_off(checked):
    (killed,) = (course for course in checked.result.timeline.courses if course.killed_in)
    assert (killed.grid_start, killed.killed_in) == (181, 201)
    assert (killed.grid["losses"], killed.grid["parameters"]) == ("=" * 21, "=" * 20 + ".")
    assert killed.grid["restored-parameters"] == "=" + "." * 20


def test_the_experiments_run_from_nothing_put_back_to_the_cause_alone(checked, visit):
    page = visit(render_page(checked.result))
    rows = page.locator("#experiments tbody tr").all_inner_texts()
    assert "nothing" in rows[0]
    assert "differs at step 230" in rows[0]
    proof = page.locator("#experiments .proof").last.inner_text()
    assert "<img src=x>" in proof
    assert "identical through step 260" in proof


def test_markup_in_names_stays_text(record, visit):
    page = visit(render_page(record))
    page.evaluate(OPEN_ALL)
    assert "<img src=x" in page.inner_text("body")
    assert page.locator("img, script, u, i").count() == 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_legible_on_a_phone(record, scheme, visit, illegible):
    page = visit(render_page(record), width=360, color_scheme=scheme)
    page.evaluate(OPEN_ALL)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert illegible(page) == []
    red = page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])")
    assert (red < 128) == (scheme == "dark")


def test_no_failure_is_off_the_edge_of_a_phone(drill, matrix, visit):
    for record in (drill, matrix):
        tables = visit(render_page(record), width=360).locator(".card > .scroll")
        assert tables.evaluate_all("(all) => all.map((one) => one.scrollWidth - one.clientWidth)") == [0]


def test_the_keyboard_opens_every_section(checked, visit):
    page = visit(render_page(checked.result))
    assert page.locator("details:not([open])").count() > 2
    for _ in range(3 * page.locator("details").count()):
        page.keyboard.press("Tab")
        if page.locator("details:not([open]) > summary:focus").count():
            page.keyboard.press("Enter")
    assert page.locator("details:not([open])").count() == 0


def test_a_drill_has_its_matrix_and_its_recovery(drill, visit):
    page = visit(render_page(drill))
    rows = [row.locator("th, td").all_inner_texts() for row in page.locator("#matrix table").first.locator("tr").all()]
    assert rows[0][:5] == ["family", "recovered", "refused", "lost", "silent"]
    assert rows[1][:6] == ["kill-in-save", "✓ 1", "✕ 2", "", "", "failed"]
    assert rows[2][:6] == ["truncate", "", "✓ 1", "", "", "passed"]
    assert not page.get_by_text("kill-in-save:2").is_visible()
    page.get_by_role("link", name="kill-in-save").click()
    page.get_by_text("kill-in-save:2").wait_for()
    imports, load = (bar.bounding_box() for bar in page.locator("#recovery rect:not(.track)").all())
    assert imports["width"] == pytest.approx(3 * load["width"], abs=1)
    assert load["x"] == pytest.approx(imports["x"] + imports["width"], abs=1)
    assert "not seen" in page.inner_text("#recovery")


def test_a_scenario_matrix_has_each_cell_and_the_groups_of_a_failure(matrix, visit):
    page = visit(render_page(matrix))
    outcomes = page.locator("table").first.locator("td").all_inner_texts()
    assert outcomes == ["pass", "known-gap", "regression", "error"]
    assert "data lost" in page.inner_text("details[open]")


def test_lost_and_repeated_samples_are_named_with_their_history(samples, visit):
    text = visit(render_page(samples)).inner_text("#samples")
    assert "11, 12" in text
    assert "control: issued\xa0(3) → checkpoint\xa0(4)" in text
    assert "resume: never seen" in text
    assert "stale\nnot judged" in text


def test_100_000_steps_make_a_small_page_that_keeps_a_spike(checked, visit):
    noise = random.Random(0)
    losses = {step: noise.random() for step in range(1, 100_001)} | {54_321: 99.0, 777: math.nan}
    curve = thinned(losses, math.ceil(100_001 / STRETCHES), range(90_000, 90_032))
    assert curve.losses[curve.steps.index(54_321)] == 99.0
    assert (curve.steps[0], curve.steps[-1]) == (1, 100_000)
    result = msgspec.json.decode(checked.result.to_json(), type=type(checked.result))
    result.control_steps, result.timeline.control = 100_000, curve
    result.timeline.courses = [msgspec.structs.replace(result.timeline.courses[0], curve=curve)] * MOST_COURSES
    html = render_page(result)
    assert len(html.encode()) < 300_000
    assert len(json.dumps(msgspec.to_builtins(result))) < 300_000
    assert "100,000" in visit(html).text_content("#runs .loss")


@pytest.mark.parametrize(
    "losses", [[], [None] * 3, [0.0] * 3, [2.5], [1.0, None, 2.0], [-1e308, 0.0, 1e308], [5e-324, 0.0], [1, 1 + 2e-16]]
)
def test_any_losses_can_be_drawn(losses, checked, visit):
    result = msgspec.json.decode(checked.result.to_json(), type=type(checked.result))
    result.timeline.control, result.timeline.courses = Curve(list(range(len(losses))), losses), []
    plot = visit(render_page(result)).locator("#runs .loss")
    assert ("No finite loss" in plot.text_content()) == all(loss is None for loss in losses)
    assert not {"nan", "inf"} & set(plot.inner_html().replace('"', " ").replace(",", " ").split())


def test_a_huge_failure_makes_a_small_page(drill, diff):
    drill.drills *= 10_000
    diff.differences *= 50_000
    for record in (drill, diff):
        html = render_page(record)
        assert len(html.encode()) < 300_000
        assert "more, which the JSON lists" in html
