"""Notes look as they do on GitHub, whichever release they were written for."""

import html
import re

import pytest
from markdown_it import MarkdownIt
from support import history, markdown_of, write_state

import reportgen
from reportgen.render.notes import notes_as_html, notes_as_markdown

LIKE_GITHUB = {
    "a list under a paragraph": "Changes:\n- a\n- b",
    "a numbered list under a paragraph": "Steps:\n1. a\n2. b",
    "a year at the start of a line": "It was trained in\n2024. Then it was tested.",
    "nested by two spaces": "- a\n  - b\n    - c\n      - d\n- e",
    "nested by three spaces": "1. a\n   - b\n2. c",
    "nested by four spaces": "- a\n    - b\n        - c\n- d",
    "a paragraph in an item": "- a\n\n  more\n\n- b",
    "a paragraph after a list": "- a\n- b\n\nmore",
    "a list with brackets": "1) a\n2) b",
    "a list that starts later": "3. a\n4. b",
    "a rule": "a\n\n* * *\n\nb",
    "fenced code": "```py\nx = <pad>\n  - a\n\n\n![b](c)\n```",
    "fenced code between lines": "a\n```\nx\n```\nb",
    "fenced code in an item": "1. a\n   ```\n   x\n   ```\n2. b",
    "indented code": "a\n\n    - code",
    "a table": "| a | b |\n|---|--:|\n| 1 | 2 |",
    "a table under a paragraph": "Scores:\n| a | b |\n|---|---|\n| 1 | 2 |",
    "strike-through": "~~old~~ about ~5 and a~b~",
    "a hash tag": "#1 of all",
    "a line break": "a\\\nb",
    "a backslash in a path": r"In C:\data\run, 5\*3",
    "a fold": "<details>\n<summary>More</summary>\n\n**b**\n\n</details>",
}


def looks(page):
    """Without the attributes and the white space that change nothing on the screen."""
    page = re.sub(r' (class|style|type)="[^"]*"| /(?=>)', "", page).replace("del>", "s>")
    return re.sub(r"\s*(</?(?!s>|strong|em)\w+[^>]*>)\s*", r"\1", page).strip()


@pytest.mark.parametrize("text", LIKE_GITHUB.values(), ids=LIKE_GITHUB)
def test_notes_look_as_on_github(text):
    on_github = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    assert looks(str(notes_as_html(text, {}))) == looks(on_github)


@pytest.mark.parametrize("token", ["<pad>", "</s>", "<s>", "<think>", "<output>", "<|endoftext|>"])
def test_a_tokenizers_token_is_text_at_the_start_of_a_line_too(token):
    shown = token.replace("<", "&lt;").replace(">", "&gt;")
    assert notes_as_html(f"{token} is **kept**", {}) == f"<p>{shown} is <strong>kept</strong></p>"


@pytest.mark.parametrize("convert", [notes_as_html, notes_as_markdown])
def test_an_img_tag_from_the_web_becomes_a_link(convert):
    page = convert('See <img width=9 src="https://example.invalid/a.png?x=1&y=2" alt="the plot">.', {})
    assert re.search(r'<a href="https://example.invalid/a.png\?x=1&amp;y=2"[^>]*>the plot</a>', page)
    assert "<img" not in page


CODE = [
    "a\n\n\n\nb",
    "a  \nb ",
    "a\n  \nb",
    "a\n\tb\t\nc",
    "x = <pad>\n\n\n*b*",
    "a\n\n[b](javascript:c)\n<i>",
    'src="figures/a" <b>',
]


def inside(first, others, text):
    return first + text.replace("\n", f"\n{others}")


BLOCKS = {
    "a fence": lambda code: f"```\n{code}\n```",
    "a fence after text": lambda code: f"Run:\n\n```sh\n{code}\n```\n\nDone.",
    "tildes": lambda code: f"~~~\n{code}\n~~~",
    "a fence in a list": lambda code: "- item\n\n" + inside("  ", "  ", f"```\n{code}\n```"),
    "a fence in a quote": lambda code: inside("> ", "> ", f"```\n{code}\n```"),
    "indented code at the start": lambda code: inside("    ", "    ", code),
    "indented code": lambda code: "Run:\n\n" + inside("    ", "    ", code) + "\n\nDone.",
    "pre": lambda code: f"Run:\n\n<pre>{html.escape(code)}</pre>",
}


def code_in(page):
    block = re.search(r"<pre[^>]*>(.*?)</pre>", page, re.DOTALL)[1]
    return html.unescape(re.sub(r"</?code[^>]*>", "", block)).rstrip("\n")


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
@pytest.mark.parametrize("code", CODE)
def test_code_reaches_every_page_as_it_was_typed(code, block):
    write_state(history(loss=[1.0]))
    config = {"notes": block(code), "sections": ["notes"], "figures": {}}
    page = reportgen.build("run", config=config).page
    pages = {
        "html": page.read_text(encoding="utf-8"),
        "md": page.with_suffix(".md").read_text(encoding="utf-8"),
        "card": reportgen.card("run", config=config, dry_run=True).text,
    }
    for name, text in pages.items():
        assert not re.search(r"[ \t]\n", text), name
        shown = text[text.index('id="notes"') :] if name == "html" else MarkdownIt("commonmark").render(text)
        assert code_in(shown) == code, name


def test_a_fence_with_blank_lines_stays_markdown():
    write_state(history(loss=[1.0]))
    notes = "```py\nimport a\n\n\ndef b(): ...\n```"
    assert f"\n\n{notes}\n\n" in markdown_of("run", {"notes": notes})


def test_an_images_address_in_code_is_not_rewritten():
    page = notes_as_markdown("![a](a.png) comes from `![a](a.png)`", {"a.png": b"x"})
    assert "<code>![a](a.png)</code>" in page
    assert 'src="figures/notes-' in page
