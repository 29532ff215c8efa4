"""Deterministic search over the combinations of values from several input domains."""

from collections.abc import Mapping
from itertools import permutations
from math import prod

import numpy as np

from ...backends.ir.arrays import Array
from .domains import EnumeratedDomain, InputDomain, IntervalDomain
from .seeded_random import SeededRandom

RANDOM_SAMPLE_COUNT = 2**20

_MAX_COMBINATIONS = 2**16
_CORRELATED_ROW_COUNT = 2**14  # rows in which two inputs are made equal, opposite or perpendicular

InputDomains = Mapping[str, InputDomain]
Rows = dict[str, Array]  # by input name; a fixed input has a single row


def generate_boundary_rows(domains: InputDomains, max_row_count: int = _MAX_COMBINATIONS) -> Rows:
    """Return combinations of endpoints, of boundary values and of correlated inputs, simplest first."""
    varied = {name: domain for name, domain in domains.items() if not domain.is_fixed}
    random = SeededRandom("edges")
    endpoints = {name: domain.get_endpoints() for name, domain in varied.items()}
    endpoint_rows = _build_cartesian_product(endpoints, random, max_row_count)
    if can_enumerate_all(domains, max_row_count):
        return _add_fixed_inputs(domains, endpoint_rows)
    boundary_values = {name: domain.get_boundary_values() for name, domain in varied.items()}
    parts = [endpoint_rows, _build_cartesian_product(boundary_values, random, max_row_count)]
    if any(domain.shape for domain in varied.values()) or len(parts[1][next(iter(varied))]) == max_row_count:
        parts.append({name: domain.sample_boundary_values(random, max_row_count) for name, domain in varied.items()})
    if len(varied) > 1:
        correlated_rows = {
            name: domain.sample_boundary_values(random, min(max_row_count, _CORRELATED_ROW_COUNT))
            for name, domain in varied.items()
        }
        parts.append(_correlate_inputs(varied, correlated_rows, stride=1))
    rows = {name: np.concatenate([part[name] for part in parts]) for name in varied}
    order = np.argsort(sum(map(compute_complexity, rows.values())), kind="stable")
    return _add_fixed_inputs(domains, {name: values[order] for name, values in rows.items()})


def generate_equal_value_rows(domains: InputDomains, max_row_count: int) -> Rows:
    """Return a row for each interval's lower bound, with every input as near to that bound as its domain allows.

    Any two inputs whose intervals overlap are therefore equal in some row.
    """
    intervals = [domain for domain in domains.values() if isinstance(domain, IntervalDomain) and not domain.is_fixed]
    lower_bounds = list(dict.fromkeys(float(low) for domain in intervals for low in domain.low.flat))[:max_row_count]
    if len(lower_bounds) <= 1:
        return {}
    return {name: domain.get_nearest_values(lower_bounds) for name, domain in domains.items()}


def can_enumerate_all(domains: InputDomains, max_row_count: int) -> bool:
    """Return whether `domains` are finite sets whose combinations all fit in `max_row_count` rows."""
    is_enumerated = all(domain.is_fixed or isinstance(domain, EnumeratedDomain) for domain in domains.values())
    return (
        is_enumerated
        and prod(len(domain.get_endpoints()) for domain in domains.values() if not domain.is_fixed) <= max_row_count
    )


def generate_random_rows(domains: InputDomains, count: int, seed: str = "random") -> Rows:
    """Return `count` random rows. The first 1/32 have two decimals, so that the first failing input is readable."""
    varied = {name: domain for name, domain in domains.items() if not domain.is_fixed}
    rows = {name: domain.sample_values(SeededRandom(f"{seed} {name}"), count) for name, domain in varied.items()}
    for name, domain in varied.items():
        if rows[name].dtype.kind == "f":
            leading_rows = rows[name][: count // 32]
            with np.errstate(all="ignore"):
                two_decimal_rows = np.round(leading_rows.astype(np.float64), 2).astype(leading_rows.dtype)
            is_in_domain = domain.contains_rows(two_decimal_rows)
            leading_rows[is_in_domain] = two_decimal_rows[is_in_domain]
    return _add_fixed_inputs(domains, _correlate_inputs(varied, rows, stride=8))


def _add_fixed_inputs(domains: InputDomains, rows: Rows) -> Rows:
    return {name: rows[name] if name in rows else domain.get_endpoints()[:1] for name, domain in domains.items()}


def _build_cartesian_product(columns: Rows, random: SeededRandom, max_row_count: int) -> Rows:
    """Return every combination of `columns`, or `max_row_count` random combinations if there are too many."""
    sizes = [len(column) for column in columns.values()]
    combination_count = prod(sizes)
    if combination_count > max([max_row_count, *sizes]):
        return {name: random.sample_rows(column, max_row_count) for name, column in columns.items()}
    rows, quotients = {}, np.arange(combination_count)
    for name, column in reversed(columns.items()):
        quotients, indices = np.divmod(quotients, len(column))
        rows[name] = column[indices]
    return rows


def _correlate_inputs(domains: InputDomains, rows: Rows, stride: int) -> Rows:
    """In every `stride`-th row, set one input equal, opposite or perpendicular to another, if its domain allows."""
    pairs = [
        (source, target)
        for source, target in permutations(domains, 2)
        if domains[source].shape == domains[target].shape and rows[source].dtype.kind == rows[target].dtype.kind == "f"
    ]
    if not pairs:
        return rows
    random = SeededRandom("related")
    relations = [np.positive, np.negative, _compute_perpendicular]
    row_count = len(next(iter(rows.values())))
    selected_indices = np.arange(0, row_count, stride)
    # Two rounds, so that three inputs can be correlated.
    for row_indices in (selected_indices, selected_indices[::2]):
        relation_indices = random.sample_integers(len(pairs) * len(relations), row_indices.size)
        for relation_index in np.unique(relation_indices):
            source, target = pairs[relation_index // len(relations)]
            relation = relations[relation_index % len(relations)]
            target_indices = row_indices[relation_indices == relation_index]
            with np.errstate(all="ignore"):
                values = relation(rows[source][target_indices]).astype(rows[target].dtype) + 0
            is_allowed = domains[target].contains_rows(values)
            rows[target][target_indices[is_allowed]] = values[is_allowed]
    return rows


def _compute_perpendicular(vectors: Array) -> Array:
    """Return a perpendicular vector of the same length for each of `vectors`. Other shapes are unchanged."""
    if vectors.ndim != 2 or vectors.shape[1] < 2:
        return vectors
    rotated = np.zeros(vectors.shape)
    rotated[:, 0], rotated[:, 1] = -vectors[:, 1], vectors[:, 0]
    squared_lengths = [sum(column * column for column in rows.astype(np.float64).T) for rows in (vectors, rotated)]
    lengths, rotated_lengths = np.sqrt(np.array(squared_lengths))
    fallback = np.where(np.arange(vectors.shape[1]) == 0, lengths[:, None], 0)
    rescaled: Array = rotated * (lengths / rotated_lengths)[:, None]
    return np.where(rotated_lengths[:, None] > 0, rescaled, fallback)


def compute_complexity(rows: Array) -> Array:
    """Score how hard each row is to read: 0 for zeros, and highest for extreme values or many digits."""
    with np.errstate(all="ignore"):
        values = rows.reshape(len(rows), -1).astype(np.float64)
        magnitude = abs(values)
        is_extreme = (magnitude < 1e-6) | (magnitude > 1e6)
        is_short = np.round(values, 3).astype(rows.dtype) == rows.reshape(values.shape)
        conditions = [
            magnitude == 0,
            magnitude == 1,
            ~np.isfinite(magnitude),
            is_extreme,
            magnitude * 2 % 1 == 0,
            is_short,
        ]
        scores = np.select(conditions, [0, 2, 12, 14, 4, 6], 10)
    return np.asarray((scores + np.signbit(values)).sum(axis=1))
