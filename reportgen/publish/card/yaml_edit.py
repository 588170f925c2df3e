"""Changes one value in YAML text. Loading and dumping the text would lose its comments, quotes and layout.

PyYAML parses the text into nodes, and each node knows where it starts and ends. An edit replaces only the text between
such positions. YAML writes a list or mapping in one of two styles, and an edit keeps to the style that it finds:

    metrics:                                  # Block style.
    - type: wer
      value: 0.18
    metrics: [{type: wer, value: 0.18}]       # Flow style.

The `value` of a list's node is a list of nodes. That of a mapping's node is a list of (key node, value node) pairs.
"""

import re
from collections.abc import Sequence
from typing import Any

import yaml

KeyPath = Sequence[str | int]
"""The keys and list indices that lead to a value, such as `["model-index", 0, "name"]`."""

_NO_WRAPPING = 10**6  # A line width that no value reaches.
_COMMENT = re.compile(r"(?<!\S)#[^\r\n]*")


class _AliasKeepingLoader(yaml.SafeLoader):
    """Gives an alias its own place in the text, and not that of its anchor."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        alias = self.get_event()  # type: ignore[no-untyped-call]
        return yaml.ScalarNode("alias", "", alias.start_mark, alias.end_mark)


def set_value(text: str, path: KeyPath, value: object, newline: str) -> str:
    """Set the value at `path`. Its last part may be a new key, or the index after a list's last item."""
    parent_key, parent = _find_node(text, path[:-1])
    last_part = path[-1]
    # What has to be added to the parent, if that does not have the value yet.
    addition: object = [value] if isinstance(last_part, int) else {last_part: value}
    if parent is None:  # The text has no YAML in it yet.
        return text + _dump_block(addition, 0, newline)

    key, node = _find_child(parent, last_part)
    if node is not None:
        return _replace_node(text, key, node, value, newline, inline=parent.flow_style)

    # An empty parent, as in `metrics: []`, becomes a block below its key.
    if parent_key is not None and not parent.value and _starts_line(text, parent_key):
        return _replace_node(text, parent_key, parent, addition, newline, inline=False)
    if parent.flow_style:
        return _append_in_brackets(text, parent, addition)
    position = _start_of_next_line(text, _end_of(parent))
    return _insert(text, position, _dump_block(addition, _indent_of(text, parent), newline))


def remove_item(text: str, path: KeyPath, remaining: list[Any], newline: str) -> str:
    """Remove the list item at `path`, but not the comments in it. `remaining` is the list as it will be."""
    list_key, list_node = _find_node(text, path[:-1])
    if list_node.flow_style:
        start = list_node.start_mark.index
        end = list_node.end_mark.index
        return _splice(text, start, end, _dump_flow(remaining))

    _, item = _find_child(list_node, path[-1])
    start = _start_of_line(text, _dash_before(text, item))
    end = _start_of_next_line(text, _end_of(item))
    comments = _extract_comments(text[start:end], _indent_of(text, list_node), newline)
    text = _splice(text, start, end, comments)

    after_colon = text.index(":", list_key.end_mark.index) + 1
    if remaining:
        return text
    return _insert(text, after_colon, " []")  # A key with nothing after it would be read as null.


def _replace_node(text: str, key: Any, node: Any, value: object, newline: str, *, inline: bool) -> str:
    """Put a value in the place of a node. A list or mapping under a key becomes a block, unless `inline` is set."""
    start = node.start_mark.index
    end = _end_of(node)
    if inline or key is None or not isinstance(value, list | dict):
        gap = " " if start == end else ""  # An empty value begins right after its colon.
        return _splice(text, start, end, gap + _dump_flow(value))

    # A block goes below the key, after any comment on its line. A list's dashes need no indent.
    indent = key.start_mark.column
    if isinstance(value, dict):
        indent += 2
    position = _start_of_next_line(text, end)
    comments = _extract_comments(text[start:end], indent, newline)
    text = _insert(text, position, comments + _dump_block(value, indent, newline))

    # The old value is removed last, because that moves the text after it. The spaces before it go too.
    start_of_spaces = len(text[:start].rstrip(" "))
    return _splice(text, start_of_spaces, end, "")


def _append_in_brackets(text: str, parent: Any, addition: object) -> str:
    """Add the items of a list or mapping to a node in flow style."""
    items = _dump_flow(addition)[1:-1]  # Without the brackets.
    if parent.value:
        after_last_item = _end_of(parent.value[-1])
        return _insert(text, after_last_item, f", {items}")
    closing_bracket = parent.end_mark.index - 1
    return _insert(text, closing_bracket, items)


def _extract_comments(removed: str, indent: int, newline: str) -> str:
    """Return the comments in a piece of YAML that is about to go, each on a line of its own. They are the author's."""
    return _indent_lines(_COMMENT.findall(removed), indent, newline)


# Finding nodes and their positions


def _find_node(text: str, path: KeyPath) -> tuple[Any, Any]:
    """Return the node of the key and the node of the value at a path. The root and a list's item have no key."""
    key = None
    node = yaml.compose(text, _AliasKeepingLoader)
    for part in path:
        key, node = _find_child(node, part)
    return key, node


def _find_child(node: Any, part: str | int) -> tuple[Any, Any]:
    """Return the node of a child's key and the node of its value. Both are None if there is no such child."""
    if isinstance(part, int):
        if part < len(node.value):
            return None, node.value[part]
        return None, None
    for key, value in node.value:
        if key.value == part:
            return key, value
    return None, None


def _end_of(node: Any) -> int:
    """Return where a node's last value ends. The end mark of a block would include the comments after it."""
    if isinstance(node, tuple):
        _, value = node  # It is one pair of a mapping.
        return _end_of(value)
    if isinstance(node, yaml.ScalarNode) or node.flow_style:
        return int(node.end_mark.index)
    return _end_of(node.value[-1])


def _indent_of(text: str, block: Any) -> int:
    """Return the column of a block's keys, or of its dashes."""
    if isinstance(block, yaml.MappingNode):
        first_key, _ = block.value[0]
        return int(first_key.start_mark.column)
    dash = _dash_before(text, block.value[0])
    return dash - _start_of_line(text, dash)


def _dash_before(text: str, item: Any) -> int:
    return text.rindex("-", 0, item.start_mark.index)


def _starts_line(text: str, key: Any) -> bool:
    """Return whether a key is one of a block mapping, as opposed to one inside braces."""
    start = key.start_mark.index
    before_on_its_line = text[start - key.start_mark.column : start]
    return re.fullmatch(r"[ -]*", before_on_its_line) is not None


def _start_of_line(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def _start_of_next_line(text: str, end: int) -> int:
    """Return the start of the line after a node that ends at `end`. The node's last character may be a line break."""
    return text.index("\n", end - 1) + 1


# Writing text


def _splice(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new + text[end:]


def _insert(text: str, position: int, new: str) -> str:
    return _splice(text, position, position, new)


def _dump_flow(value: object) -> str:
    # Inside a list, a lone scalar gets no end-of-document mark. The list's brackets are then cut off.
    as_list = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, allow_unicode=True, width=_NO_WRAPPING)
    return as_list.strip()[1:-1]


def _dump_block(value: object, indent: int, newline: str) -> str:
    dumped = yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=_NO_WRAPPING)
    return _indent_lines(dumped.splitlines(), indent, newline)


def _indent_lines(lines: Sequence[str], indent: int, newline: str) -> str:
    margin = " " * indent
    return "".join(margin + line + newline for line in lines)
