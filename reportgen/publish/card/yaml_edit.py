"""Changes one value in YAML text. Loading and dumping the text would lose its comments, quotes and layout."""

import re
from collections.abc import Sequence
from typing import Any

import yaml

KeyPath = Sequence[str | int]

_NO_WRAPPING = 10**6


class _Unresolved(yaml.SafeLoader):
    """Gives an alias its own place in the text, and not that of its anchor."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        alias = self.get_event()  # type: ignore[no-untyped-call]
        return yaml.ScalarNode("alias", "", alias.start_mark, alias.end_mark)


def with_value(text: str, path: KeyPath, value: object, newline: str) -> str:
    """Set the value at `path`. Its last part may be a new key, or the index after a list's last item."""
    parent: Any = yaml.compose(text, _Unresolved)
    key_node = None
    for part in path[:-1]:
        key_node, parent = _child(parent, part)
    addition: Any = [value] if isinstance(path[-1], int) else {path[-1]: value}
    if parent is None:
        return text + _block(addition, 0, newline)
    own_key, node = _child(parent, path[-1])
    if node is not None:
        return _replaced(text, own_key, node, value, newline, inline=parent.flow_style)
    if key_node is not None and not parent.value and _starts_line(text, key_node):
        return _replaced(text, key_node, parent, addition, newline, inline=False)
    if parent.flow_style:
        return _appended_in_brackets(text, parent, addition)
    at = _next_line(text, _end(parent))
    return _spliced(text, at, at, _block(addition, _indent(text, parent), newline))


def without_item(text: str, path: KeyPath, remaining: list[Any], newline: str) -> str:
    """Remove the list item at `path`, but not the comments in it. `remaining` is the list as it will be."""
    parent: Any = yaml.compose(text, _Unresolved)
    for part in path[:-1]:
        key, parent = _child(parent, part)
    if parent.flow_style:
        return _spliced(text, parent.start_mark.index, parent.end_mark.index, _flow(remaining))
    item = _child(parent, path[-1])[1]
    start = text.rfind("\n", 0, text.rindex("-", 0, item.start_mark.index)) + 1
    end = _next_line(text, _end(item))
    text = _spliced(text, start, end, _comments(text[start:end], _indent(text, parent), newline))
    after_colon = text.index(":", key.end_mark.index) + 1
    return text if remaining else _spliced(text, after_colon, after_colon, " []")


def _comments(removed: str, indent: int, newline: str) -> str:
    """Return the comments in a piece of YAML that is about to go, each on a line of its own. They are the author's."""
    return "".join(f"{' ' * indent}{comment}{newline}" for comment in re.findall(r"(?<!\S)#[^\r\n]*", removed))


def _child(node: Any, part: str | int) -> tuple[Any, Any]:
    if isinstance(part, int):
        return None, node.value[part] if part < len(node.value) else None
    return next(((key, value) for key, value in node.value if key.value == part), (None, None))


def _appended_in_brackets(text: str, parent: Any, addition: object) -> str:
    items = _flow(addition)[1:-1]
    if parent.value:
        after_last = _end(parent.value[-1])
        return _spliced(text, after_last, after_last, f", {items}")
    closing_bracket = parent.end_mark.index - 1
    return _spliced(text, closing_bracket, closing_bracket, items)


def _replaced(text: str, key: Any, node: Any, value: object, newline: str, *, inline: bool) -> str:
    start, end = node.start_mark.index, _end(node)
    if inline or key is None or not isinstance(value, list | dict):
        gap = " " if start == end else ""  # An empty value begins right after its colon.
        return _spliced(text, start, end, gap + _flow(value))
    # A block goes below the key, after any comment on its line. A list's dashes need no indent.
    indent = key.start_mark.column
    if isinstance(value, dict):
        indent += 2
    at = _next_line(text, end)
    text = _spliced(text, at, at, _comments(text[start:end], indent, newline) + _block(value, indent, newline))
    return _spliced(text, len(text[:start].rstrip(" ")), end, "")


def _end(node: Any) -> int:
    """Return where a node's last value ends. The end mark of a block would include the comments after it."""
    if isinstance(node, tuple):
        return _end(node[1])
    if isinstance(node, yaml.ScalarNode) or node.flow_style:
        return int(node.end_mark.index)
    return _end(node.value[-1])


def _indent(text: str, node: Any) -> int:
    if isinstance(node, yaml.MappingNode):
        return int(node.value[0][0].start_mark.column)
    dash = text.rindex("-", 0, node.value[0].start_mark.index)
    return dash - text.rfind("\n", 0, dash) - 1


def _starts_line(text: str, node: Any) -> bool:
    """Whether a key is one of a block mapping, as opposed to one inside braces."""
    return (
        re.fullmatch(r"[ -]*", text[node.start_mark.index - node.start_mark.column : node.start_mark.index]) is not None
    )


def _next_line(text: str, index: int) -> int:
    return text.index("\n", index - 1) + 1


def _spliced(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new + text[end:]


def _flow(value: object) -> str:
    # Inside a list, a lone scalar gets no end-of-document mark.
    listed = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, allow_unicode=True, width=_NO_WRAPPING)
    return listed.strip()[1:-1]


def _block(value: object, indent: int, newline: str) -> str:
    lines = yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=_NO_WRAPPING).splitlines()
    return "".join(f"{' ' * indent}{line}{newline}" for line in lines)
