"""Gives the logo a white background for Markdown, so that a dark logo shows in a dark theme.

The HTML page does this with CSS. GitHub and the Hub remove styles, and share no way to choose an image by theme.
"""

import io
from functools import lru_cache

_LARGEST_SIZE = (1600, 192)  # Pixels. A page shows the logo 48 high.
_MARGIN = 0.1  # As a share of the height.
_SVG_BACKGROUND = b'<rect width="100%" height="100%" fill="#fff"/>'
_SVG_MARGIN = b'transform="scale(0.85)" transform-origin="center"'


@lru_cache(maxsize=1)  # Every page of a build has the same logo.
def logo_on_white(suffix: str, contents: bytes) -> tuple[str, bytes]:
    """Return the suffix and the contents of the logo with a background. An opaque logo stays as it is."""
    if suffix == ".svg":  # `read_logo` has wrapped it in an SVG that holds one <image>.
        return suffix, contents.replace(b"<image ", b"%s<image %s " % (_SVG_BACKGROUND, _SVG_MARGIN), 1)
    from PIL import Image

    try:
        with Image.open(io.BytesIO(contents)) as image:
            if not image.has_transparency_data:
                return suffix, contents
            logo = image.convert("RGBA")
    except OSError:  # A browser shows what there is of a damaged image.
        return suffix, contents
    logo.thumbnail(_LARGEST_SIZE)
    margin = round(_MARGIN * logo.height)
    background = Image.new("RGB", (logo.width + 2 * margin, logo.height + 2 * margin), "white")
    background.paste(logo, (margin, margin), mask=logo)
    png = io.BytesIO()
    background.save(png, "PNG")
    return ".png", png.getvalue()
