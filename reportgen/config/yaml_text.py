"""Parses YAML from users' files, within limits on its size and depth."""

import yaml

from reportgen.errors import InputError

MAX_BYTES = 256 * 1024
MAX_VALUES = 100_000
MAX_DEPTH = 40
MAX_EXPANDED_CHARACTERS = 4 * MAX_BYTES


def parse(text: str | bytes, where: object, loader: type[yaml.SafeLoader] = yaml.SafeLoader) -> object:
    """Return the document, or raise an InputError that names the line or the limit."""
    if len(text) > MAX_BYTES:
        raise InputError(where, f"holds more than {MAX_BYTES // 1024} KiB of YAML, which is the limit")
    try:
        _check_nesting(text, where)
        root = yaml.compose(text, loader)
        if root is not None:
            _check_expansion(root, where)
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        raise InputError(where, _syntax_problem(error)) from None
    except yaml.reader.ReaderError as error:
        raise InputError(where, f"is not readable text ({error.reason}); save it as UTF-8") from None
    except (ValueError, LookupError, AttributeError, TypeError) as error:  # Such as 2026-13-45, or `!!bool maybe`.
        raise InputError(where, f"is not valid YAML: a value does not fit its type ({error})") from None


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    problem = "is not valid YAML"
    if error.problem_mark:
        problem += f" on line {error.problem_mark.line + 1}"
    problem += f": {error.problem}"
    if "'\\t'" in str(error.problem):
        problem += "; indent with spaces, not tabs"
    return problem


def _check_nesting(text: str | bytes, where: object) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise InputError(where, f"is nested more than {MAX_DEPTH} levels deep, which is the limit")


def _check_expansion(root: yaml.Node, where: object) -> None:
    """Walk the document as if every alias were written out."""
    pending, seen, characters = [(root, 0)], 0, 0
    while pending:
        node, depth = pending.pop()
        seen += 1
        if seen + len(pending) > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            raise InputError(where, f"expands past the limit of {limits}; use fewer aliases")
        if isinstance(node, yaml.ScalarNode):
            characters += len(node.value)
            if characters > MAX_EXPANDED_CHARACTERS:
                limit = f"{MAX_EXPANDED_CHARACTERS:,} characters"
                raise InputError(where, f"expands past the limit of {limit}; use fewer aliases")
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            _check_keys(node, where)
            pending += [(part, depth + 1) for pair in node.value for part in pair]


def _check_keys(mapping: yaml.MappingNode, where: object) -> None:
    """Refuse a key that is repeated. PyYAML would silently keep the later value."""
    names = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in names:
                raise InputError(where, f"repeats the key {key.value!r} on line {key.start_mark.line + 1}; merge them")
            names.add(key.value)
