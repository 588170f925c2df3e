"""Shows a Markdown file in a browser as GitHub does, with its renderer and its style sheet.

Only the files named test_browser* import this, because the other tests run without the development tools.
"""

from pathlib import Path

from support import ROOT, missing

try:
    import cmarkgfm
except ImportError:
    missing("cmarkgfm")

# npm installs it, and Node looks for packages in the parent folders too.
_STYLE_SHEETS = [folder / "node_modules/github-markdown-css/github-markdown.css" for folder in (ROOT, *ROOT.parents)]
if not (STYLE_SHEET := next(filter(Path.is_file, _STYLE_SHEETS), None)):
    missing("github-markdown-css (make node_modules)")

WIDTH = 838  # Of the text of a README on github.com, in pixels.
THEMES = ("light", "dark")


def github_html(markdown):
    """GitHub lets HTML through its renderer, and cleans it afterwards."""
    return cmarkgfm.github_flavored_markdown_to_html(markdown, cmarkgfm.Options.CMARK_OPT_UNSAFE)


def open_on_github(browser, path, theme="light"):
    """Return a Playwright page, which the caller closes. The HTML is written beside the file, to find its images."""
    path = Path(path).resolve()
    view = path.with_suffix(".github.html")
    view.write_text(
        f'<!doctype html><meta charset="utf-8"><link rel="stylesheet" href="{STYLE_SHEET.as_uri()}">'
        f'<body class="markdown-body" style="width: {WIDTH}px">{github_html(path.read_text(encoding="utf-8"))}',
        encoding="utf-8",
    )
    page = browser.new_page(viewport={"width": WIDTH, "height": 800}, color_scheme=theme, offline=True)
    page.set_default_timeout(10_000)
    page.goto(view.as_uri())
    return page


def clipped_tables(page):
    """The headings of each table that has to be scrolled sideways."""
    return page.eval_on_selector_all(
        "table", "tables => tables.filter(t => t.scrollWidth > t.clientWidth + 1).map(t => t.rows[0].innerText)"
    )


def wrapped_texts(page, selector="td"):
    """Each text within these elements that takes more than one line."""
    return page.eval_on_selector_all(
        selector,
        """elements => elements.flatMap(element => {
            const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), wrapped = [];
            while (texts.nextNode()) {
                const range = document.createRange();
                range.selectNode(texts.currentNode);
                const tops = new Set([...range.getClientRects()].map(box => Math.round(box.top)));
                if (tops.size > 1) wrapped.push(texts.currentNode.data);
            }
            return wrapped;
        })""",
    )
