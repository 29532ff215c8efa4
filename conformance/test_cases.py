"""The pytest entry point of the conformance suite. The nanproof plugin parametrizes `nanproof_case`."""

import pytest

from nanproof.conformance.plugin.worker import CaseParameter


def test_case(nanproof_case: CaseParameter) -> None:
    if failure_messages := nanproof_case.run():
        pytest.fail("\n\n".join(failure_messages), pytrace=False)
