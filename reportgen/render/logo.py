"""Places the user's logo: inside an HTML page, and beside a Markdown page."""

from reportgen.config.images import data_address
from reportgen.config.schema import Config


def logo_files(config: Config, *, of_a_run: bool) -> dict[str, bytes]:
    """Return the logo by its path beside the Markdown, or nothing if there is none or it is embedded."""
    if config.logo is None or config.logo_image is None or config.markdown.images == "embedded":
        return {}
    folder = "figures" if of_a_run else "index-figures"
    return {f"{folder}/own-logo{config.logo.suffix.lower()}": config.logo_image}


def logo_address(page: str, config: Config, *, of_a_run: bool) -> str | None:
    """Return the address from which the page with this name shows the logo."""
    if config.logo is None or config.logo_image is None:
        return None
    beside = {} if page.endswith(".html") else logo_files(config, of_a_run=of_a_run)
    return next(iter(beside), None) or data_address(config.logo.suffix.lower(), config.logo_image)
