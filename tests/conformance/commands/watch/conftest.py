import pytest
from support.markers import needs_chromium
from support.watch import serve_apps


@pytest.fixture(scope="module", params=[pytest.param("chromium", marks=needs_chromium)])
def apps(tmp_path_factory):
    with serve_apps(tmp_path_factory.mktemp("apps")) as apps:
        yield apps
