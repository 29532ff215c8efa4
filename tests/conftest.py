"""The quick tier: the tests that start no process, and those that are marked `quick`."""

import sys

import pytest

PROCESS_MARKERS = {"device", "subprocess", "browser"}
_started_programs = []


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Run only the quick tier.")


def pytest_configure():
    sys.addaudithook(lambda event, arguments: event == "subprocess.Popen" and _started_programs.append(arguments[1]))


def get_marker_names(item):
    return {marker.name for marker in item.iter_markers()}


def is_quick(item):
    names = get_marker_names(item)
    return "quick" in names or not names & PROCESS_MARKERS


def pytest_collection_modifyitems(config, items):
    if config.option.quick:
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


def pytest_runtest_logstart():
    _started_programs.clear()


@pytest.fixture(autouse=True)
def require_process_marker(request):
    yield
    if _started_programs and not get_marker_names(request.node) & PROCESS_MARKERS:
        pytest.fail(f"the test started {_started_programs[0]}, so it needs a marker: {sorted(PROCESS_MARKERS)}")
