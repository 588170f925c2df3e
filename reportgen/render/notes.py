"""The user's Markdown notes, cleaned of active content."""

import re
from dataclasses import dataclass

import markdown
import nh3
from markupsafe import Markup

# An image would make a request when the page opens, so it becomes a link.
_IMAGE = re.compile(r'<img alt="([^"]*)" src="([^"]*)"[^>]*>')


@dataclass(frozen=True)
class Notes:
    html: Markup
    markdown: Markup


def cleaned_notes(text: str) -> Notes:
    raw = markdown.markdown(text, extensions=["tables", "fenced_code", "sane_lists"])
    linked = _IMAGE.sub(lambda image: f'<a href="{image[2]}">{image[1] or "image"}</a>', raw)
    html = nh3.clean(linked, tags=nh3.ALLOWED_TAGS - {"img", "area", "map"})
    # Markdown that holds HTML or a link that was removed is passed on in its cleaned form.
    is_plain = not re.search(r"<[\w/!?]", text) and html.count(" href=") == linked.count(" href=")
    return Notes(Markup(html), Markup(text.strip() if is_plain else html))
