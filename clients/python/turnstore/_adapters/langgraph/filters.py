"""What the searches and listings of a store select."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from langgraph.store.base import MatchCondition


def _number(value: Any) -> float:
    """NaN, which is in no order, for what is neither a number nor the text of one."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _ordering(holds: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    """A text that is no number, such as a date, compares as text."""

    def compare(value: Any, operand: Any) -> bool:
        if isinstance(value, str) and isinstance(operand, str) and math.isnan(_number(operand)):
            return holds(value, operand)
        return holds(_number(value), _number(operand))

    return compare


_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "$eq": lambda value, operand: value == operand,
    "$ne": lambda value, operand: value != operand,
    "$gt": _ordering(operator.gt),
    "$gte": _ordering(operator.ge),
    "$lt": _ordering(operator.lt),
    "$lte": _ordering(operator.le),
    "$in": lambda value, operand: value in list(operand),
    "$nin": lambda value, operand: value not in list(operand),
}


def passes(value: Any, filter: Any) -> bool:
    """A filter is operators, fields with filters of their own, or an equal value."""
    if not isinstance(filter, dict):
        return bool(value == (list(filter) if isinstance(filter, tuple) else filter))
    return all(_passes_one(value, name, operand) for name, operand in filter.items())


def _passes_one(value: Any, name: str, operand: Any) -> bool:
    if not name.startswith("$"):
        return isinstance(value, dict) and passes(value.get(name), operand)
    if name not in _OPERATORS:
        raise ValueError(f"a filter takes {', '.join(_OPERATORS)}, not {name}")
    return _OPERATORS[name](value, operand)


def satisfies(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    path = condition.path
    labels = namespace if condition.match_type == "prefix" else namespace[len(namespace) - len(path) :]
    return len(path) <= len(namespace) and all(
        wanted in ("*", label) for wanted, label in zip(path, labels, strict=False)
    )
