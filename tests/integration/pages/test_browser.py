"""Pages built from small tables, used in a real browser with a mouse, by touch and with the keyboard alone."""

import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from page_tables import (
    build_report_page,
    build_syllogism_page,
    build_task_page,
    make_shipped_tables,
    make_study_tables,
    make_syllogism_tables,
    make_task_tables,
    write_exhibit,
    write_task_exhibits,
)
from playwright.sync_api import expect, sync_playwright

from deduction_lab.patching.edges.graph import Graph, LayerNodes
from deduction_lab.reporting.pages import circuit, exhibits
from deduction_lab.tables import read_table

BROWSER = os.getenv("DEDUCTION_LAB_TEST_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = [
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(
        not BROWSER, reason="needs chromium on PATH, or a browser in DEDUCTION_LAB_TEST_BROWSER"
    ),
]
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
MARKUP = '=</script><img src=x onerror="window.ran=1"><a href="x">&amp;%{z}'
TASK_PAGE, SYLLOGISM_PAGE = "tasks/mine/report.html", "syllogism.html"
for_each_circuit_page = pytest.mark.parametrize(
    "file", [TASK_PAGE, SYLLOGISM_PAGE], ids=["task", "syllogism"]
)
expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("pages")
    tasks = {"mine": make_task_tables(), "other": make_task_tables(gap=-2.0)}
    for task, tables in tasks.items():
        build_task_page(root, tables, task)
    build_syllogism_page(root, make_syllogism_tables())
    build_report_page(root, make_study_tables(), tasks, make_shipped_tables())
    return root


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def open_page(browser):
    """Opens a page offline. The test fails if the page logs an error, or requests anything but a page."""
    contexts, errors = [], []

    def check_request(request):
        if not request.is_navigation_request() and not request.url.startswith(("blob:", "data:")):
            errors.append(request.url)

    def open_file(path, fragment="", device=DESKTOP):
        contexts.append(
            browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"], **device)
        )
        page = contexts[-1].new_page()
        page.set_default_timeout(15_000)
        page.on("request", check_request)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.goto(f"{path.as_uri()}#{fragment}")
        wait_for_script(page)
        return page

    yield open_file
    for context in contexts:
        context.close()
    assert not errors


def wait_for_script(page):
    """The script's last step focuses the current view."""
    expect(page.locator(".view:focus, .view :focus")).to_be_attached()


def download_file(page, button_name):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name).click()
    return Path(download.value.path()).read_bytes()


def read_column(table, name):
    expect(table.locator("tbody tr").first).to_be_visible()
    index = table.locator("thead th").all_text_contents().index(name) + 1
    return table.locator(f"tbody td:nth-child({index})").all_text_contents()


def read_edge_lists(page):
    return {
        table.locator("caption").text_content(): [
            row.locator("td").all_text_contents() for row in table.locator("tbody tr").all()
        ]
        for table in page.locator("#edge-lists table").all()
    }


def assert_fits_width(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def get_cell(page, chart, row, column):
    return page.locator(f"#{chart} tbody tr").nth(row).locator("td").nth(column)


def get_node(page, name):
    return page.locator(f'#graph .node[data-name="{name}"]')


def swipe_from(page, locator, delta_x, delta_y):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    session = page.context.new_cdp_session(page)
    for step, event in enumerate(["touchStart", *["touchMove"] * 5]):
        point = {"x": x + delta_x * step / 5, "y": y + delta_y * step / 5}
        session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": [point]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def press_tab_until(page, selector):
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return
    pytest.fail(f"30 presses of Tab did not reach {selector}")


@pytest.mark.parametrize("device", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_first_screen_answers_for_both_papers(open_page, results, device):
    page = open_page(results / "report.html", device=device)
    ponens, syllogism = page.locator(".paper").all()
    expect(ponens).to_contain_text("Pirozelli and Cozman")
    expect(syllogism).to_contain_text("By our stricter tests")
    expect(page.locator("#run-size")).to_contain_text("This is a reduced run, under the preset quick")
    expect(page.locator("#run-size")).to_contain_text("1 language model, with 30 prompts in each sweep")
    for part in (ponens, syllogism, page.locator("#run-size")):
        expect(part).to_be_in_viewport(ratio=1)
    for view in ("Claims", "Shipped", "Tasks", "Figures", "Summary"):
        page.get_by_role("navigation").get_by_text(view).click()
        expect(page.locator(".navigation [aria-current]")).to_have_text(view)
        assert_fits_width(page)
    assert not page.evaluate(
        "[...document.querySelectorAll('[href^=\"#\"]')].filter(a => !document.getElementById(a.hash.slice(1))).length"
    )


def test_filtered_claim_opens_its_figure_and_rows_and_survives_a_reload(open_page, results):
    page, scorecard_table = (
        open_page(results / "report.html", "claims-ponens", PHONE),
        read_table(results / "scorecard.csv"),
    )
    listed = page.locator("[data-verdict]:visible a")
    expect(listed).to_have_count(len(scorecard_table))
    page.get_by_role("radio", name="agrees").tap()
    expected = sorted(scorecard_table.query("verdict == 'agrees'")["claim"])
    page.reload()
    wait_for_script(page)
    assert sorted(listed.all_text_contents()) == expected

    claim = listed.filter(has_text="No letter is correlated with the label")
    claim.tap()
    view = page.locator(".view:visible")
    expect(view.get_by_role("heading", name="Figure 6.")).to_be_in_viewport()
    expect(view.locator("img")).to_be_in_viewport()
    assert download_file(page, "Save PNG") == (results / "tables/ponens_fig6.png").read_bytes()
    expect(view.locator(".dt-info")).to_contain_text("of 26 rows")
    assert set(read_column(view, "first")) == {"label"}
    assert_fits_width(page)

    view.get_by_text("Back to the claims").last.tap()
    expect(claim).to_be_in_viewport()
    expect(listed).to_have_count(len(expected))


def test_claim_views_show_only_what_bears_on_them(open_page, results):
    page, scorecard_table = open_page(results / "report.html"), read_table(results / "scorecard.csv")

    def open_claim(prefix):
        [index] = scorecard_table.index[scorecard_table["claim"].str.startswith(prefix)]
        page.goto(f"{page.url.partition('#')[0]}#claim-{index}")
        expect(page.locator(f"#claim-{index}")).to_be_visible()
        return page.locator(f"#claim-{index}")

    view = open_claim("Number of training steps")
    assert read_column(view, "value") == ["440"] and view.locator("img").count() == 0
    view = open_claim("Top-1 accuracy on AII-3")
    expect(view).to_contain_text("No row of syllogism_table2.csv bears on this claim")
    expect(view).not_to_contain_text(re.compile("Our value|Ours"))
    expect(open_claim("No head beyond").locator("code")).to_have_text("deduction-lab syllogism_stability")
    view = open_claim("Every model with more than two")
    expect(view.locator(".shipped")).to_contain_text("agrees Shipped result, as published: 1, from 2 seeds")
    assert [set(read_column(table, "recipe")) for table in view.locator(".table").all()] == [
        {"scaled"},
        {"bert"},
    ]


def test_enlarged_figure_fits_a_phone_and_back_only_closes_it(open_page, results):
    page = open_page(results / "report.html", "index", PHONE)
    page.get_by_role("link", name="Figure 4. Symbolic circuit analysis").tap()
    assert download_file(page, "Save PDF") == (results / "tables/syllogism_fig4.pdf").read_bytes()
    page.get_by_role("button", name="Enlarge").tap()
    image = page.locator("dialog img")
    assert image.bounding_box()["width"] == 390
    page.get_by_role("button", name="Zoom in").tap()
    assert image.bounding_box()["width"] > 500
    page.go_back()
    expect(image).to_be_hidden()
    expect(page.locator("#syllogism_fig4")).to_be_visible()

    # Closing the dialog leaves no history entry of its own.
    page.get_by_role("button", name="Enlarge").tap()
    page.get_by_role("button", name="Close").tap()
    page.wait_for_function("() => !history.state?.isEnlarged")
    page.go_back()
    expect(page.locator("#index")).to_be_visible()


def test_tables_have_titles_and_can_be_sorted_searched_and_saved(open_page, results):
    page, file = open_page(results / "report.html", "syllogism_fig4"), results / "tables/syllogism_fig4.csv"
    table = page.locator("details:visible", has_text=file.name)
    table.get_by_text("Patching scores of heads").click()
    table.locator("th", has_text="score").click()
    expect(table.locator(".dt-ordering-desc")).to_have_text("score")
    expected = pd.read_csv(file)["score"].nlargest(25)
    assert [*map(float, read_column(table, "score"))] == pytest.approx(list(expected), rel=1e-3)
    for query in ("11.10", "a11.h10"):
        table.get_by_role("searchbox").fill(query)
        expect(table.locator("tbody tr")).to_have_text([re.compile(r"a11\.h10")])
    assert download_file(page, f"Save all of {file.name}") == file.read_bytes()

    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "deduction-lab syllogism_fig4"


def test_two_tasks_keep_their_own_tables_in_one_report(open_page, results):
    page, contents = open_page(results / "report.html"), set()
    for task in ("mine", "other"):
        page.get_by_role("navigation").get_by_text("Figures").click()
        page.locator(f"h2:text-is('Task: {task}') + ul").get_by_text("Patching sweeps").click()
        page.locator("summary:visible", has_text="heads.csv").click()
        contents.add(content := download_file(page, "Save all of heads.csv"))
        assert content == (results / "tasks" / task / "heads.csv").read_bytes()
    assert len(contents) == 2


def test_report_and_circuit_pages_link_to_each_other(open_page, results):
    page = open_page(results / "report.html")
    page.get_by_role("link", name="Explore the syllogism circuit").click()
    page.get_by_role("link", name="This run’s report").click()
    expect(page.locator("#claims-syllogism")).to_be_in_viewport()
    page.get_by_role("navigation").get_by_text("Tasks").click()
    page.get_by_role("link", name="Explore other").click()
    expect(page.get_by_role("heading", name="Task: other")).to_be_visible()
    page.get_by_role("link", name="This run’s report").click()
    expect(page.locator("#tasks")).to_be_visible()


def test_model_comparison_links_to_each_models_page(open_page, tmp_path):
    tables, pages, files = make_task_tables(), {}, []
    for directory in ("both/first", "both/second"):
        pages[directory] = build_task_page(tmp_path, tables, directory)
        files += write_task_exhibits(tmp_path, directory, tables)
    root = tmp_path / "tasks/both"
    files.append(
        write_exhibit(root, "both: models", "draw_both_models", {"models": tables["accuracy"]}, "both")
    )
    circuit.write_models_page(root / "report.html", "quick", "deduction-lab page", files, pages)
    page = open_page(root / "report.html")
    expect(page.get_by_text("Which nodes matter?")).to_have_count(2)
    links = page.get_by_role("link", name="Explore").all()
    assert [root / link.get_attribute("href") for link in links] == list(pages.values())


@pytest.mark.parametrize("task", ["mine", "other"], ids=["positive gap", "negative gap"])
def test_maps_have_the_signs_of_the_answer_and_save_their_tables(open_page, results, task):
    directory = results / "tasks" / task
    page = open_page(directory / "report.html")
    expect(page.locator(".answers")).to_be_in_viewport(ratio=1)
    readout = page.locator("#map .readout")
    page.locator('#map [data-name="a9.h6"]').hover()
    expect(readout).to_have_text("Head 9.6: −0.060 (95% interval −0.080 to −0.040)")
    page.locator('#map [data-name="a3.h0"]').hover()
    expect(readout).to_have_text("Head 3.0: 0.100, estimated")
    assert download_file(page, "Save all of whole_mlp.csv") == (directory / "whole_mlp.csv").read_bytes()

    page.locator("#map-select").select_option("Paths into the logits")
    page.locator('#map [data-name="a9.h6"]').click()
    expect(readout).to_have_text("Head 9.6: 0.280 (95% interval 0.260 to 0.300)")
    expect(page.locator("#head-select")).to_have_value("a9.h6")
    assert download_file(page, "Save all of paths.csv") == (directory / "paths.csv").read_bytes()


def test_blank_cell_does_not_keep_the_previous_readout(open_page, results):
    page = open_page(results / TASK_PAGE, "attention")
    readout = page.locator("#pattern .readout")
    for (row, column), expected in {
        (4, 2): "From “ and” to “ met”: 0.039",
        (4, 3): "From “ and” to “ Leo”: under 0.005",
        (0, 3): "From “When” to “ Leo”: none, since that token comes later",
    }.items():
        get_cell(page, "pattern", row, column).hover()
        expect(readout).to_have_text(expected)
    page.locator("#attention").hover()
    expect(readout).to_contain_text("Point at a cell")


@for_each_circuit_page
def test_tap_selects_one_node_and_swipe_selects_none(open_page, results, file):
    page = open_page(results / file, "edges", PHONE)
    select, node = page.locator("#node-select"), get_node(page, "a9.h9")
    expect(page.locator("#faithfulness")).to_have_text(
        re.compile(r"^6 edges: faithfulness 106% .* chosen circuit")
    )
    node.tap()
    expect(select).to_have_value("a9.h9")
    expect(page.locator("#graph .edge[marker-mid]")).to_have_count(4)
    expect(page.locator("#graph .readout")).to_contain_text("Head 9.9: 3 edges in, 1 out")
    for part in (node, page.locator("#graph .readout")):
        expect(part).to_be_in_viewport(ratio=1)
    legend = page.locator("#graph-legend span").all()
    assert len(legend) == 5 and all(
        box["x"] + box["width"] <= 390 for box in (e.bounding_box() for e in legend)
    )
    node.tap()
    expect(select).to_have_value("")

    node.tap()
    page.get_by_role("button", name="Ranked list").tap()
    expect(page.get_by_text("Senders into head 9.9")).to_be_in_viewport()
    assert read_edge_lists(page) == {
        "Senders into head 9.9": [
            ["m0", "value", "0.400", "exact"],
            ["input", "key", "−0.100", "estimate"],
            ["5.5", "query", "0.016", "exact"],
        ],
        "Receivers of head 9.9": [["logits", "", "0.450", "exact"]],
    }
    other = get_node(page, "a5.h5")
    other.scroll_into_view_if_needed()
    scroll_position = page.evaluate("scrollY")
    swipe_from(page, other, 0, 100)
    page.wait_for_function("position => scrollY < position", arg=scroll_position)
    expect(select).to_have_value("a9.h9")
    assert_fits_width(page)


def test_selected_node_is_scrolled_into_a_phones_width(open_page, results):
    page = open_page(results / SYLLOGISM_PAGE, "edges", PHONE)
    page.locator("#curve circle").last.tap()
    expect(page.locator("#faithfulness")).to_contain_text("30 edges: faithfulness 97%")
    assert page.locator("#graph svg").bounding_box()["width"] > 390
    page.locator("#node-select").select_option("a10.h11")
    box = get_node(page, "a10.h11").bounding_box()
    assert 0 < box["x"] < box["x"] + box["width"] < 390
    assert_fits_width(page)


def test_tap_reads_a_map_cell_and_swipe_does_not(open_page, results):
    page = open_page(results / TASK_PAGE, "maps", PHONE)
    page.locator('#map [data-name="a9.h6"]').tap()
    readout = page.locator("#map .readout")
    expect(readout).to_contain_text("Head 9.6: −0.060")
    expect(readout).to_be_in_viewport(ratio=1)
    swipe_from(page, page.locator('#map [data-name="a9.h7"]'), -100, 0)
    page.wait_for_function("() => document.querySelector('#map .plot').scrollLeft > 0")
    expect(readout).to_contain_text("Head 9.6: −0.060")
    expect(page.locator("#head-select")).to_have_value("a9.h6")


@for_each_circuit_page
def test_keyboard_alone_reaches_every_score_and_a_reload_keeps_the_selection(open_page, results, file):
    page = open_page(results / file)
    press, select = page.keyboard.press, page.locator("#node-select")
    press_tab_until(page, "#map-select")
    press("ArrowDown")
    map_title = page.locator("#map-select").input_value()
    press_tab_until(page, "#map td")
    press("ArrowRight")
    press("ArrowDown")
    expect(page.locator("#map .readout")).to_have_text(re.compile(r"Layer 10 at “( Leo|\[m1\])”: 0\.100"))

    press_tab_until(page, "#size-slider")
    press("Home")
    expect(page.locator("#graph .node")).to_have_text(["input", "m0", "9.9", "logits"])
    press_tab_until(page, "#graph .node")
    press("ArrowUp")
    press("Enter")
    expect(select).to_have_value("m0")
    expect(get_node(page, "m0")).to_be_focused()
    press_tab_until(page, '#edge-lists [data-name="a9.h9"]')
    press("Enter")
    expected = {
        "Senders into head 9.9": [["m0", "value", "0.400", "exact"]],
        "Receivers of head 9.9": [["logits", "", "0.450", "exact"]],
    }
    assert read_edge_lists(page) == expected

    page.reload()
    wait_for_script(page)
    expect(page.locator("#map-select")).to_have_value(map_title)
    expect(page.locator("#map caption")).to_contain_text("position")
    expect(select).to_have_value("a9.h9")
    assert read_edge_lists(page) == expected


def test_token_mixer_is_one_cell_and_one_node(open_page, tmp_path):
    tables = make_task_tables()
    heads = tables["heads"].query("layer != 5 or head == 0").copy()
    heads.loc[heads["layer"] == 5, ["head", "name"]] = [-1, "a5"]
    edges = tables["edges"].replace({"a5.h5": "a5", "a5.h5<k>": "a5"})
    layers = [LayerNodes(12, False)] * 12
    layers[5] = LayerNodes(0, False, has_mixer=True)
    summary = tables["edge_circuit"].assign(**Graph.from_layers(tuple(layers)).to_summary())
    page = open_page(
        build_task_page(tmp_path, tables | {"heads": heads, "edges": edges, "edge_circuit": summary})
    )
    page.locator('#map [data-name="a6.h7"]').click()
    page.keyboard.press("ArrowDown")
    expect(page.locator("#map .readout")).to_contain_text("Token mixer 5: 0.000")
    expect(page.locator("#map td:focus")).to_have_attribute("colspan", "12")
    get_node(page, "a5").click()
    assert read_edge_lists(page)["Senders into token mixer 5"] == [["m0", "", "0.300", "estimate"]]


def test_user_text_stays_text_and_a_long_table_says_that_it_is_truncated(open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(exhibits, "MAX_ROW_COUNT", 100)
    monkeypatch.setattr(exhibits, "EXCERPT_ROW_COUNT", 30)
    tables = make_task_tables([MARKUP] * 5)
    tables["prompts"] = tables["prompts"].assign(**{"clean": MARKUP, MARKUP[1:]: MARKUP})
    tables["accuracy"] = tables["accuracy"].assign(model=MARKUP, able=False, diagnosis=MARKUP)
    path = build_task_page(tmp_path, tables, command=MARKUP)

    page = open_page(path, device=PHONE)
    page.locator("#map-select").select_option("Residual stream")
    for selector in (
        ".subtitle",
        ".answers",
        ".example dd",
        "#notes li",
        "#prompt-select option",
        ".command code",
    ):
        expect(page.locator(selector).first).to_contain_text(MARKUP)
    for selector in ("#map thead span", "#pattern thead span", "#mean-attention th"):
        expect(page.locator(selector).first).to_have_text(f"{MARKUP[:17]}…")
    get_cell(page, "map", 1, 0).tap()
    expect(page.locator("#map .readout")).to_contain_text(MARKUP)
    assert_fits_width(page)

    page.goto(f"{page.url.partition('#')[0]}#draw_mine_sweeps")
    table = page.locator("details:visible", has_text="prompts.csv")
    table.locator("summary").click()
    assert read_column(table, "clean") == read_column(table, MARKUP[1:]) == [MARKUP]
    # The saved file keeps the apostrophe that stops a spreadsheet from evaluating the cell.
    assert b"\"'=</script>" in (content := download_file(page, "Save all of prompts.csv"))
    assert content == (path.parent / "prompts.csv").read_bytes()
    assert page.locator("[src=x], [href=x]").count() == 0 and page.evaluate("window.ran") is None

    page.locator("summary:visible", has_text="heads.csv").click()
    expect(page.locator("details:visible[open]").first).to_contain_text("holds its first 30 rows")
    expected = (path.parent / "heads.csv").read_bytes().splitlines()[:31]
    assert download_file(page, "Save these rows of heads.csv").splitlines() == expected
