"""Parses YAML from users' files, within limits on its size and depth.

An alias repeats an earlier part of a document. With aliases of aliases, a small file expands to billions of values:

    a: &a [x, x, x]
    b: &b [*a, *a, *a]
    c: &c [*b, *b, *b]

So the limits also apply to the document as it would be with every alias written out.
"""

import yaml

from reportgen.errors import InputError

MAX_BYTES = 256 * 1024
_MAX_VALUES = 100_000
_MAX_DEPTH = 40
_MAX_EXPANDED_CHARACTERS = 4 * MAX_BYTES


def parse(text: str | bytes, where: object, loader: type[yaml.SafeLoader] = yaml.SafeLoader) -> object:
    """Return the document, or raise an InputError that names the line or the limit."""
    if len(text) > MAX_BYTES:
        raise InputError(where, f"exceeds the limit of {MAX_BYTES // 1024} KiB of YAML")
    try:
        # Each step is safe only after the check before it: text to events, events to nodes, nodes to values.
        _check_nesting(text, where)
        root = yaml.compose(text, loader)
        if root is not None:
            _check_expansion(root, where)
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        raise InputError(where, _describe_syntax_error(error)) from None
    except yaml.reader.ReaderError as error:
        raise InputError(where, f"is not readable text ({error.reason}); save it as UTF-8") from None
    except (ValueError, LookupError, AttributeError, TypeError) as error:  # Such as 2026-13-45, or `!!bool maybe`.
        raise InputError(where, f"is not valid YAML: a value does not fit its type ({error})") from None


def _describe_syntax_error(error: yaml.MarkedYAMLError) -> str:
    problem = "is not valid YAML"
    if error.problem_mark:
        problem += f" on line {error.problem_mark.line + 1}"
    problem += f": {error.problem}"
    if "'\\t'" in str(error.problem):  # PyYAML quotes the character that it did not expect.
        problem += "; indent with spaces, not tabs"
    return problem


def _check_nesting(text: str | bytes, where: object) -> None:
    """Refuse deep nesting before PyYAML builds the document, which it does by recursion."""
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > _MAX_DEPTH:
            raise InputError(where, f"is nested deeper than the limit of {_MAX_DEPTH} levels")


def _check_expansion(root: yaml.Node, where: object) -> None:
    """Walk the document as if every alias were written out, and raise an InputError at the first limit."""
    pending = [(root, 0)]  # Each node that is still to be visited, with its depth.
    visited = 0
    characters = 0
    while pending:
        node, depth = pending.pop()
        visited += 1
        if visited + len(pending) > _MAX_VALUES or depth > _MAX_DEPTH:
            limits = f"{_MAX_VALUES:,} values or {_MAX_DEPTH} levels"
            raise InputError(where, f"expands past the limit of {limits}; use fewer aliases")
        if isinstance(node, yaml.ScalarNode):
            characters += len(node.value)
            if characters > _MAX_EXPANDED_CHARACTERS:
                limit = f"{_MAX_EXPANDED_CHARACTERS:,} characters"
                raise InputError(where, f"expands past the limit of {limit}; use fewer aliases")
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            _check_unique_keys(node, where)
            for key, value in node.value:
                pending.append((key, depth + 1))
                pending.append((value, depth + 1))


def _check_unique_keys(mapping: yaml.MappingNode, where: object) -> None:
    """Refuse a key that is repeated. PyYAML would silently keep the later value."""
    names = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            continue
        if key.value in names:
            line = key.start_mark.line + 1
            raise InputError(where, f"repeats the key {key.value!r} on line {line}; merge the two entries")
        names.add(key.value)
