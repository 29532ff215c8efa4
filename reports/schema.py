"""The JSON Schema of a report: `python -m nanproof.reports.schema > docs/report.schema.json`."""

import json

import msgspec

from .records import Report


def generate_report_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | msgspec.json.schema(Report), indent=2)


if __name__ == "__main__":
    print(generate_report_schema())
