"""The HTML report, in real Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright
from support.browser import launch_chromium
from support.markers import needs_chromium
from support.report_factories import (
    NATIVE_CASE_ID,
    PORTABLE_CASE_ID,
    RELU_CASE_ID,
    SAMPLE_SHADER,
    make_device,
    make_expression_result,
    make_injection_report,
    make_mismatch,
    make_report,
    make_result,
    make_typical_report,
    publish_reports,
)

from nanproof.reports.compare.accept import accept_reports
from nanproof.reports.records import Diagnostic, Example, FailingStep

pytestmark = [pytest.mark.browser, needs_chromium]

USER_CASE_ID = RELU_CASE_ID.replace("native", "user")
IDIOM_CASE_ID = "isnan/self_compare/wgsl-scalar/f32/specials"
IDIOM_SHADERS = {"d": "fn isnan_self_compare(a: f32) -> bool {\n  return a != a;\n}"}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright.chromium)


@pytest.fixture
def open_report(browser, tmp_path):
    """Yield a function that publishes reports and opens their page. Fail if a page logs, throws or fetches."""
    unexpected_events, pages = [], []

    def open_page(reports, url_fragment="", baseline_directory=None, **options):
        publish_reports(reports, tmp_path / "out", baseline_directory=baseline_directory)
        page = browser.new_page(**options)
        pages.append(page)
        page.on("pageerror", unexpected_events.append)
        page.on("console", unexpected_events.append)
        page.on("request", lambda request: request.is_navigation_request() or unexpected_events.append(request))
        page.goto((tmp_path / "out" / "index.html").as_uri() + url_fragment)
        expect(page.locator("main" if options.get("java_script_enabled", True) else "noscript pre")).to_be_visible()
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not unexpected_events


def make_two_device_reports():
    first = make_typical_report()
    second = make_typical_report(on=make_device(id="soft-vulkan", name="Soft", software=True))
    first.results.append(make_result(IDIOM_CASE_ID, "diverges", idiom="detect", causes=["unexplained"], shaders=["d"]))
    second.results.append(make_result(IDIOM_CASE_ID, idiom="detect", shaders=["d"]))
    first.shaders |= IDIOM_SHADERS
    second.shaders |= IDIOM_SHADERS
    return [first, second]


def locate_op_headers(page):
    return page.locator("#matrix tbody th")


def test_expression_table_precedes_portable_section(open_report):
    gl_report = make_typical_report(on=make_device(id="gl", name="Soft", api="opengl", language="glsl", software=True))
    gl_report.results[0] = make_result(NATIVE_CASE_ID, plain_values=[make_expression_result(actual="true")])
    page = open_report([make_typical_report(), gl_report])
    expect(page.locator("h1")).to_have_text("On these devices, ordinary shaders differ from numpy in 1 of 2 ops.")
    expect(page.locator("#plain tbody :is(th, td)")).to_have_text(["NaN != 1", "true", "false*", "true"])
    assert page.locator("#plain").bounding_box()["y"] < page.locator("#portable").bounding_box()["y"]
    hardware, software = page.locator(".card").all()
    expect(hardware).to_contain_text("!= is an ordered comparison here")
    expect(hardware).not_to_contain_text("software")
    expect(software).to_contain_text("software, not a GPU")
    expect(software).to_contain_text("desktop GL, not a browser")
    page.locator("#plain a.diverges").click()
    expect(page.locator("#panel")).to_contain_text("NaN != 1 is false here, and true in numpy.")


def test_user_kernel_report_starts_with_source_line_and_values(open_report):
    source_line = "  return a / b;"
    diagnostic = Diagnostic(
        event="nan-born",
        file="act.wgsl",
        line=2,
        column=10,
        text="a / b",
        operands=[],
        account="NaN is born here",
        source_line=source_line,
    )
    report = make_typical_report()
    report.results.append(make_result(USER_CASE_ID, "fail", subject="ours() in act.wgsl", sites=[diagnostic]))
    page = open_report(
        [
            report,
            make_report(make_result(USER_CASE_ID, "unsupported", subject="ours() in act.wgsl"), on=make_device(id="b")),
        ]
    )
    expect(page.locator("h1")).to_have_text("ours() in act.wgsl differs from numpy's relu on Acme X1 (Vulkan).")
    expect(page.locator("#kernels mark")).to_have_text("a / b")
    expect(page.locator("#kernels .actual span")).to_have_text("false")
    expect(page.locator("#kernels .others .badge")).to_have_text(["✕ wrong", "– unproven"])
    assert page.locator("#kernels").bounding_box()["y"] < page.locator("#plain").bounding_box()["y"]


def test_library_report_starts_with_failing_ops(open_report):
    device = make_device(library="tfjs:webgl")
    page = open_report([make_report(make_result(RELU_CASE_ID, "fail"), make_result(NATIVE_CASE_ID), on=device)])
    expect(page.locator("h1")).to_have_text("tfjs:webgl gave wrong results in 1 of 2 ops.")
    page.locator("#libraries .chips a").click()
    expect(page.locator("#panel summary code")).to_have_text([RELU_CASE_ID])


def test_counts_include_only_devices_that_ran_op_and_nan_causes_sort_first(open_report):
    rounding_results = [make_result(f"{RELU_CASE_ID}{i}", "diverges", causes=["fused-multiply-add"]) for i in range(5)]
    reports = make_two_device_reports()
    reports[1].results[0] = make_result(NATIVE_CASE_ID)
    reports[0].results += rounding_results
    reports.append(
        make_report(
            make_result(RELU_CASE_ID), make_result(IDIOM_CASE_ID, "unsupported", idiom="detect"), on=make_device(id="c")
        )
    )
    page = open_report(reports)
    expect(page.locator("#causes h3")).to_contain_text(["NaN", "rounding", "not known"])
    expect(page.locator("#causes .figure")).to_have_text(
        ["1 case on 1 of 2 devices", "5 cases on 1 of 3 devices", "1 case on 1 of 2 devices"]
    )
    expect(page.locator("#idioms tbody small")).to_have_text("isnan/self_compare · works on 1 of 2 devices")
    expect(page.locator("#portable")).to_contain_text("safe on 2 devices that ran every op.")


def test_timeout_and_crash_are_not_described_as_wrong_results(open_report):
    aborted_results = [
        make_result(USER_CASE_ID, "timeout"),
        make_result(PORTABLE_CASE_ID, "crash"),
        make_result(IDIOM_CASE_ID, "timeout", idiom="detect"),
    ]
    library_report = make_report(
        make_result(NATIVE_CASE_ID, "timeout", flaky=True), on=make_device(id="b", library="tfjs:webgl")
    )
    page = open_report(
        [make_report(*aborted_results, make_result(NATIVE_CASE_ID, "timeout")), library_report], f"#{USER_CASE_ID}"
    )
    expect(page.locator("h1")).to_have_text("Your kernel timed out in 1 case on Acme X1 (Vulkan).")
    expect(page.locator("#panel")).to_contain_text("No value came back: the driver hung.")
    expect(page.locator("#idioms")).to_contain_text("with no answer from 1")
    for phrase in ("wrong", "not safe", "differs"):
        expect(page.locator("#answer")).not_to_contain_text(phrase)


def test_search_and_filters_restrict_matrix_and_persist_after_reload(open_report):
    page = open_report(make_two_device_reports())
    expect(locate_op_headers(page)).to_have_text(["isnan", "not_equal", "relu"])
    for query, expected_ops in [
        ("RELU", ["relu"]),
        (NATIVE_CASE_ID, ["not_equal"]),
        ("ordered", ["not_equal"]),
        ("zzz", []),
    ]:
        page.get_by_label("Search").fill(query)
        expect(locate_op_headers(page)).to_have_text(expected_ops)
    page.get_by_role("button", name="Clear filters").click()
    page.locator("[name=outcome]").select_option("diverges")
    expect(locate_op_headers(page)).to_have_text(["isnan", "not_equal"])
    page.get_by_role("switch").check()
    page.reload()
    expect(locate_op_headers(page)).to_have_text(["isnan"])


def test_differ_filter_compares_mismatches_and_languages(open_report):
    other_report = make_typical_report(on=make_device(id="b"))
    other_report.results[0].mistakes = [make_mismatch(where="1")]
    other_report.results[2] = make_result(RELU_CASE_ID, "unsupported")
    page = open_report([make_typical_report(), other_report], "#differ=on")
    expect(locate_op_headers(page)).to_have_text(["not_equal"])
    glsl_report = make_report(
        make_result(RELU_CASE_ID.replace("wgsl-vec4", "glsl-packed"), "diverges"), on=make_device(id="gl")
    )
    page = open_report([make_typical_report(), glsl_report], "#differ=on")
    expect(locate_op_headers(page)).to_have_text(["relu"])


def test_differ_filter_counts_error_size_only_at_factor_of_ten(open_report):
    def make_report_with_errors(device_id, native_error, relu_error):
        errors = {NATIVE_CASE_ID: native_error, RELU_CASE_ID: relu_error}
        return make_report(
            *(
                make_result(case_id, "diverges", mistakes=[make_mismatch(error=error)])
                for case_id, error in errors.items()
            ),
            on=make_device(id=device_id),
        )

    reports = [make_report_with_errors("a", 0.00099, 0.001), make_report_with_errors("b", 0.0011, 0.5)]
    expect(locate_op_headers(open_report(reports, "#differ=on"))).to_have_text(["relu"])


def test_case_panel_shows_subject_reference_and_unjudged_count(open_report):
    origin = FailingStep(number=1, of=2, op="exp", input_shapes=[], output_shape=[])
    unjudged_fields = {"unjudged": 4, "unjudged_reasons": {"it overflows": 4}}
    result = make_result(
        USER_CASE_ID, "fail", subject="ours() in act.wgsl", has_expect=True, origin=origin, **unjudged_fields
    )
    page = open_report([make_report(result)], f"#{USER_CASE_ID}")
    expect(page.locator("#panel th")).to_have_text(["a", "b", "expect", "device", "at"])
    expect(page.locator("#panel")).to_contain_text("first NaN or Inf from finite values: step 1 of 2")
    for selector in ("#panel", "#answer"):
        expect(page.locator(selector)).to_contain_text("ours() in act.wgsl")
        expect(page.locator(selector)).to_contain_text("4 of 324 values were not judged, as it overflows")
    expect(page.locator("#answer")).to_contain_text("320 values, judged against expect")


def test_url_preserves_view_across_navigation_reload_and_back(open_report):
    reports = make_two_device_reports()
    reports[0].results.append(make_result(f"{NATIVE_CASE_ID}.second"))
    page = open_report(reports, viewport={"width": 1000, "height": 400})

    def expect_view(*expanded_case_ids):
        expect(page.get_by_label("Search")).to_have_value("not_eq")
        expect(page.locator("[name=kernel]")).to_have_value("native")
        expect(locate_op_headers(page)).to_have_text(["not_equal"])
        expect(page.locator("dialog[open] .case[open] summary code")).to_have_text(list(expanded_case_ids))

    page.get_by_label("Search").fill("not_eq")
    page.locator("[name=kernel]").select_option("native")
    for name, section in [("Devices", "#devices h2"), ("Ops", "#matrix h2")]:
        page.locator("nav a", has_text=name).click()
        page.reload()
        expect_view()
        expect(page.locator(section)).to_be_in_viewport()
    page.locator("#matrix td button").first.click()
    page.locator("#panel summary").nth(1).click()
    page.reload()
    expect_view(f"{NATIVE_CASE_ID}.second")
    page.keyboard.press("Escape")
    expect_view()
    page.go_back()
    expect_view(f"{NATIVE_CASE_ID}.second")
    page.go_back()
    expect_view()
    page.locator(".card a", has_text="unexplained").click()
    expect(locate_op_headers(page)).to_have_text(["isnan"])
    page.go_back()
    expect_view()


def test_url_fragment_sets_filters_and_released_fragments_open_cases(open_report):
    page = open_report(make_two_device_reports())
    all_ops, base_url = ["isnan", "not_equal", "relu"], page.url
    for name in ("on", "device", "target", "dtype", "outcome", "cause", "kernel"):
        page.goto(f"{base_url}#differ=off")
        expect(locate_op_headers(page)).to_have_text(all_ops)
        expect(page.get_by_role("switch")).not_to_be_checked()
        page.goto(f"{base_url}#{name}=nothing")
        expect(locate_op_headers(page)).to_have_count(0)
    expect(page.locator("[name=kernel] :checked")).to_have_text("nothing (not in this report)")
    for released_fragment, case_ids in [
        (f"case={NATIVE_CASE_ID}&device=soft-vulkan", [NATIVE_CASE_ID]),
        ("op=not_equal&kernel=portable&target=wgsl-scalar", [PORTABLE_CASE_ID, PORTABLE_CASE_ID]),
    ]:
        page.goto(f"{base_url}#{released_fragment}")
        expect(page.locator("dialog[open] summary code")).to_have_text(case_ids)


def test_cause_link_works_repeatedly_and_moves_focus(open_report):
    page = open_report(make_two_device_reports(), viewport={"width": 1000, "height": 400})
    for _ in range(2):
        page.locator(".card a", has_text="unexplained").press("Enter")
        expect(locate_op_headers(page)).to_have_text(["isnan"])
        expect(page.locator("#matrix h2")).to_be_in_viewport()
        page.keyboard.press("Tab")
        expect(page.get_by_label("Search")).to_be_focused()
    page.locator("#causes summary").first.click()
    for _ in range(2):
        page.locator("#causes a", has_text="not_equal").click()
        expect(page.locator("dialog[open] summary code")).to_have_text([NATIVE_CASE_ID, NATIVE_CASE_ID])
        page.keyboard.press("Escape")


def test_keyboard_navigation_reaches_values_bits_shader_and_command(open_report):
    page = open_report(make_two_device_reports())
    page.get_by_role("button", name="Clear filters").focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    panel = page.get_by_role("dialog")
    expect(panel.locator("tbody td")).to_have_text(
        ["nan0x7fc00000", "1.00x3f800000", "true0x00000001", "false0x00000000", "[3]"]
    )
    expect(panel).to_contain_text(SAMPLE_SHADER)
    expect(panel).to_contain_text(f"nanproof run {NATIVE_CASE_ID} --device soft-vulkan")
    page.keyboard.press("Escape")
    expect(page.locator("#matrix button:focus")).to_have_text("≠ 1/2")  # a symbol, readable without colour
    page.keyboard.press("Enter")
    expect(panel).to_be_visible()


def test_case_link_opens_single_case(open_report):
    page = open_report(make_two_device_reports(), f"#{IDIOM_CASE_ID}")
    expect(page.locator("#panel summary .badge")).to_have_text(["≠ diverges", "✓ pass"])
    page.locator(".others a").click()
    page.reload()
    expect(page.locator("#panel summary .badge")).to_have_text(["✓ pass"])
    page.goto(page.url.replace("isnan", "nothing"))
    expect(page.locator("#panel")).to_contain_text("no such case")


def test_idiom_table_shows_code_and_applies_search(open_report):
    page = open_report(make_two_device_reports())
    row = page.locator("#idioms tbody tr:not(.group)")
    expect(row.locator("code, td")).to_have_text(["a != a", "≠ 1/1", "✓"])
    for query, expected_ops, idiom_count in [("a != a", ["isnan"], 1), ("relu", ["relu"], 0), ("a!=a", ["isnan"], 1)]:
        page.get_by_label("Search").fill(query)
        expect(locate_op_headers(page)).to_have_text(expected_ops)
        expect(row).to_have_count(idiom_count)
    page.locator("[name=on]").select_option("soft-vulkan")
    expect(row.locator("td")).to_have_text(["✓"])


def test_baseline_changes_are_listed(open_report, tmp_path):
    accept_reports([make_typical_report()], tmp_path)
    report = make_report(make_result(NATIVE_CASE_ID), make_result(PORTABLE_CASE_ID), on=make_device(driver="2.0"))
    page = open_report([report], baseline_directory=tmp_path)
    expect(page.locator(".alert")).to_contain_text("1 newly right, 1 missing")
    expect(page.locator("#changes")).to_contain_text("driver: 1.0 → 2.0")
    expect(page.locator("#changes li code")).to_have_text([NATIVE_CASE_ID, RELU_CASE_ID])


@pytest.mark.parametrize(
    "text", ['</script></noscript><!--"><img src=x onerror=alert(1)> $index ${x} &amp;', "__proto__", "constructor"]
)
def test_untrusted_text_is_escaped(open_report, text):
    page = open_report([make_injection_report(text)])
    for summary in page.locator("main summary").element_handles():
        summary.click()
    page.locator("#matrix td button").click()
    expect(page.locator("#panel .shader pre")).to_have_text(text)
    expect(page.locator(".card h3")).to_have_text(f"{text} ({text})")
    expect(page.locator("h1")).to_contain_text(text[:70])
    expect(page.locator("img")).to_have_count(0)


FIND_WRAPPED_NUMBERS_SCRIPT = """root => {
  const broken = [], texts = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) for (const match of texts.currentNode.data.matchAll(/-?\\d[\\w.+-]*\\w/g)) {
    const range = new Range();
    range.setStart(texts.currentNode, match.index);
    range.setEnd(texts.currentNode, match.index + match[0].length);
    if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(match[0]);
  }
  return broken;
}"""


def test_dark_mobile_layout_shows_full_values_without_horizontal_scroll(open_report):
    min_normal = "-1.1754944e-38"
    window = f"[{', '.join(['nan', '-1.1754944e-38', '1e-45'] * 4)}]"
    inputs = {"a": min_normal, "b": min_normal, "values": window, "weights": window}
    example = Example(at=[0, 12, 3], inputs=inputs, expected=min_normal, actual="-3.4028235e+38", bits={})
    result = make_result(
        NATIVE_CASE_ID, "diverges", examples=[example], plain_values=[make_expression_result(actual=min_normal)]
    )
    reports = [make_report(result, on=make_device(id=f"d{i}", name="Long" * 20)) for i in range(6)]
    page = open_report(reports, f"#{NATIVE_CASE_ID}", viewport={"width": 390, "height": 1400}, color_scheme="dark")
    expect(page.locator("#panel .actual .whole")).to_be_in_viewport(ratio=1)
    for selector in ("html", "#panel-body", "#panel .values", "#panel .actual", "#plain a"):
        assert page.locator(selector).first.evaluate("node => node.scrollWidth <= node.clientWidth")
    assert page.locator("body").evaluate(FIND_WRAPPED_NUMBERS_SCRIPT) == []
    page.keyboard.press("Escape")
    page.locator("#plain a").last.focus()
    for selector in ("#plain tbody th", "#plain td:last-child .whole"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 19, 23)")


def test_page_without_javascript_shows_text_summary(open_report):
    page = open_report([make_typical_report()], java_script_enabled=False)
    assert "differs from numpy in 1 of 2 ops" in page.locator("noscript pre").inner_text()


@pytest.mark.parametrize("close_method", ["escape", "button", "backdrop"])
def test_closing_panel_resets_url_synchronously(open_report, close_method):
    page = open_report(make_two_device_reports(), f"#{IDIOM_CASE_ID}")
    expect(page.get_by_role("dialog")).to_be_visible()
    if close_method == "escape":
        page.keyboard.press("Escape")
    elif close_method == "button":
        page.get_by_role("button", name="Close").click()
    else:
        page.mouse.click(2, 2)
    assert page.evaluate("[document.querySelector('dialog').open, location.hash.includes('isnan')]") == [False, False]


def test_functions_with_same_case_id_have_separate_rows_and_panels(open_report):
    failing = make_report(make_result(USER_CASE_ID, "fail", subject="f() in a.wgsl"))
    passing = make_report(make_result(USER_CASE_ID, subject="g() in a.wgsl"), on=make_device(id="other", name="Other"))
    page = open_report([failing, passing])
    expect(page.locator("h1")).to_have_text("Of your 2 shaders, 1 is wrong, 1 is right.")
    row = page.locator("#matrix-table tr", has_text="relu: f() in a.wgsl")
    expect(row.locator("button")).to_have_class(["fail"])
    row.locator("button").click()
    expect(page.locator("#panel summary")).to_contain_text("f() in a.wgsl")
    expect(page.locator("#panel")).not_to_contain_text("On other devices")
