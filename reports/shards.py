"""Merging of shard reports."""

import re
from collections import Counter, defaultdict

from msgspec.structs import replace

from .errors import ReportError
from .files import format_report_stem
from .formatting import escape_unprintable, format_device_label, format_truncated_list
from .records import Report


def parse_shard(text: str) -> tuple[int, int] | None:
    """Parse "I/N" into (I, N). Return None if `text` is not a valid shard."""
    match = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text)
    return (int(match[1]), int(match[2])) if match and 1 <= int(match[1]) <= int(match[2]) else None


def merge_shards(reports: list[Report]) -> tuple[list[Report], list[str]]:
    """Merge each device's shards into one report. Also return a message for each device with missing shards."""
    merged, problems = [], []
    groups = defaultdict(list)
    for report in reports:
        if report.scope.shard:
            device = report.device
            groups[device.id, device.ordinal, device.driver, report.nanproof, report.scope.shard[1]].append(report)
        else:
            merged.append(report)
    for (_, _, driver, version, shard_count), shards in groups.items():
        run_label = escape_unprintable(f"{format_device_label(shards[0].device)} with {driver} and nanproof {version}")
        index_counts = Counter(shard.scope.shard[0] for shard in shards if shard.scope.shard)
        if repeated := [f"{index}/{shard_count}" for index, count in index_counts.items() if count > 1]:
            raise ReportError(
                f"{run_label}: shard {format_truncated_list(repeated, 8)} is repeated. Give each shard once."
            )
        missing = [f"{index}/{shard_count}" for index in range(1, shard_count + 1) if index not in index_counts]
        if missing:
            problems.append(f"{run_label}: shard {format_truncated_list(missing, 8)} is missing.")
        merged.append(_merge_device_shards(shards, run_label, has_all_shards=not missing))
    assign_device_ordinals(merged)
    return merged, problems


def _merge_device_shards(shards: list[Report], run_label: str, has_all_shards: bool) -> Report:
    results = {result.id: result for shard in shards for result in shard.results}
    if len(results) < sum(len(shard.results) for shard in shards):
        raise ReportError(f"{run_label}: a case is repeated in two shards. Give the shards of one run.")
    if len({shard.scope.selection for shard in shards}) > 1:
        raise ReportError(f"{run_label}: these shards are parts of different selections. Give the shards of one run.")
    suites = [suite for suite in shards[0].scope.suites if all(suite in shard.scope.suites for shard in shards)]
    # A page covers only the languages of its own shard, so a language is empty only if it is empty in every shard.
    empty_languages = [
        language
        for language in shards[0].scope.empty_languages
        if all(language in shard.scope.empty_languages for shard in shards)
    ]
    return replace(
        shards[0],
        complete=has_all_shards and all(shard.complete for shard in shards),
        scope=replace(shards[0].scope, suites=suites, shard=None, selection="", empty_languages=empty_languages),
        results=[results[case_id] for case_id in sorted(results)],
        causes={name: cause for shard in shards for name, cause in shard.causes.items()},
        shaders={key: text for shard in shards for key, text in shard.shaders.items()},
    )


def assign_device_ordinals(reports: list[Report]) -> None:
    """Assign distinct ordinals to `reports` that would share a file name, such as one GPU model on two machines."""
    used_stems = set()
    for report in reports:
        while format_report_stem(report) in used_stems:
            report.device = replace(report.device, ordinal=report.device.ordinal + 1)
        used_stems.add(format_report_stem(report))
