"""Whether the audit's warnings account for an invalid call: by keyword and by path."""

from collections.abc import Collection, Iterable
from typing import Any, cast

from jsonschema import ValidationError

from tooldecode.base.schemas import validator
from tooldecode.base.types import Json
from tooldecode.compiler.schema.nodes import Document, Node
from tooldecode.grammar.audit import Finding

Place = tuple[str, str]  # a subschema's path, and one of its keywords


def leaking(findings: Iterable[Finding]) -> set[Place]:
    return {(finding.path, finding.keyword) for finding in findings if finding.effect == "leaks"}


def unexcused(schema: Json, arguments: Json, warned: Collection[Place]) -> list[ValidationError]:
    """The errors of `jsonschema` that lie at none of the `warned` places, nor beneath one."""
    judge = validator(schema, formats=True)
    errors = list(judge.iter_errors(arguments))
    if not (errors and warned):
        return errors
    root = Document(cast(Json, judge.schema)).root

    def excused(error: ValidationError) -> bool:
        if _trail(root, list(error.absolute_schema_path), error).intersection(warned):
            return True
        branches: dict[object, list[ValidationError]] = {}  # of anyOf or oneOf: one must hold
        for inner in error.context or []:
            if inner.relative_schema_path:  # a branch that is `false` has none, and never holds
                branches.setdefault(inner.relative_schema_path[0], []).append(inner)
        return any(all(map(excused, branch)) for branch in branches.values())

    return [error for error in errors if not excused(error)]


def _trail(node: Node, steps: list[Any], error: ValidationError) -> set[Place]:
    """The places from `node` to the failing keyword. `jsonschema` leaves `$ref` out of `steps`."""
    if not (steps and isinstance(node.schema, dict)):
        return set()
    keyword, trail = steps[0], set()
    if keyword in node.schema:
        keys = _to_child(node, steps)
        if keys and (rest := steps[len(keys) :]):
            trail = _trail(node.child(*keys), rest, error)
        elif error.schema is False or node.schema == error.schema:
            # Of `contains`, a validator says only that it failed, and not what failed inside.
            inside = _beneath(node.child(keyword)) if keyword == "contains" else set()
            trail = {(node.path, keyword), *inside}
        if trail:
            trail.add((node.path, "if" if keyword in ("then", "else") else keyword))
    if not trail and "$ref" in node.schema and (trail := _trail(node.target(), steps, error)):
        trail.add((node.path, "$ref"))
    return trail


def _to_child(node: Node, steps: list[Any]) -> list[Any]:
    """The first one or two steps, if they lead to a subschema."""
    children, value = [child.schema for child in node.children()], node.schema
    for count, step in enumerate(steps[:2], 1):
        try:
            value = value[step]
        except (KeyError, IndexError, TypeError):
            break
        if any(value is child for child in children):
            return steps[:count]
    return []


def _beneath(node: Node) -> set[Place]:
    nodes = [node]
    for each in nodes:
        refers = isinstance(each.schema, dict) and "$ref" in each.schema
        inner = [*each.children(), *([each.target()] if refers else [])]
        nodes += [other for other in inner if other not in nodes]
    return {(n.path, keyword) for n in nodes if isinstance(n.schema, dict) for keyword in n.schema}
