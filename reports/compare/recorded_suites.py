"""Matching of a baseline's suites to a run's suites, across renamed files and different working directories."""

import os
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path, PurePosixPath

from ..suites import UNKNOWN_DIRECTORY_PREFIX, derive_suite_name, has_known_path, is_case_file

# The suffix excludes pipes.
_BASE_NAME_PATTERN = re.compile(rf"{re.escape(UNKNOWN_DIRECTORY_PREFIX)}([^/]+\.toml)")
_EXCLUDED_DIRECTORIES = {".git", ".venv", "node_modules"}
_MAX_SEARCHED_DIRECTORIES = 200_000


class RecordedSuites:
    def __init__(self, names: Iterable[str], baseline_directory: Path | None) -> None:
        """With no `baseline_directory`, as when two reports are compared, the file system is not searched."""
        self.names = sorted(set(names))
        # A baseline is in the same checkout as its case files, whatever the working directory is.
        self._search_roots = [Path(), *baseline_directory.resolve().parents] if baseline_directory else []
        self._resolved_names = {name: self._resolve_suite(name) for name in self.names}

    def _resolve_suite(self, suite: str) -> str:
        """Return the name of `suite` relative to the working directory, or "" if its file is not found."""
        if has_known_path(suite):
            for root in self._search_roots:
                if os.path.isfile(root / suite):
                    return derive_suite_name(root / suite)
        return ""

    def is_same_suite(self, recorded_suite: str, suite: str) -> bool:
        if suite in (recorded_suite, self._resolved_names[recorded_suite]):
            return True
        if not (is_case_file(recorded_suite) and is_case_file(suite)):
            return False
        if recorded_suite.startswith(UNKNOWN_DIRECTORY_PREFIX):
            return f"/{suite}".endswith("/" + recorded_suite.removeprefix(UNKNOWN_DIRECTORY_PREFIX))
        # A report of schema 1 has base names.
        return PurePosixPath(recorded_suite).name == suite and not self._resolve_suite(suite)

    def get_recorded_name(self, suite: str) -> str:
        """Return the name that `suite` is recorded under, which may be relative to another directory."""
        return next((name for name in self.names if self._resolved_names[name] == suite), suite)

    def list_candidate_suites(self, suite: str) -> list[str]:
        """Return the recorded suites that may hold a case of `suite`: equivalent suites, then possible renames."""
        equivalent_suites = [name for name in self.names if self.is_same_suite(name, suite)]
        unresolved_suites = [
            name for name in self.names if is_case_file(name) == is_case_file(suite) and not self._resolved_names[name]
        ]
        return list(dict.fromkeys([*equivalent_suites, *unresolved_suites]))

    def find_deleted_suites(self, executed_suites: Iterable[str], *, by_base_name: bool) -> set[str]:
        """Return the recorded suites whose case files no longer exist.

        If a file of `executed_suites` is not found either, the checkout is unavailable and the result is empty.
        """
        if not all(self._resolve_suite(suite) for suite in executed_suites if has_known_path(suite)):
            return set()
        deleted_suites = {name for name in self.names if has_known_path(name) and not self._resolved_names[name]}
        return deleted_suites | self._find_unresolved_base_names() if by_base_name else deleted_suites

    def _find_unresolved_base_names(self) -> set[str]:
        """Return the suites recorded by base name only (schema 1) that match no file in the checkout."""
        unresolved_by_filename = {
            match[1]: name for name in self.names if (match := _BASE_NAME_PATTERN.fullmatch(name))
        }
        if not (unresolved_by_filename and self._search_roots):
            return set()
        working_directory, *baseline_ancestors = self._search_roots
        repository_root = next((root for root in baseline_ancestors if (root / ".git").exists()), baseline_ancestors[0])
        directory_entries = chain(os.walk(working_directory), os.walk(repository_root))
        for directory_count, (_, subdirectories, filenames) in enumerate(directory_entries):
            subdirectories[:] = set(subdirectories) - _EXCLUDED_DIRECTORIES
            for filename in filenames:
                unresolved_by_filename.pop(filename, None)
            if not unresolved_by_filename or directory_count > _MAX_SEARCHED_DIRECTORIES:
                return set()
        return set(unresolved_by_filename.values())
