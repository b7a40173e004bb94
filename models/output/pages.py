"""Self-contained HTML pages, with no script. Jinja escapes everything that it fills in."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..errors import InputError


def check_page_name(path: Path, flag: str) -> None:
    """Which also keeps a page from replacing a spreadsheet or part of a model."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: {flag} must end in .html")


def write_page(path: Path, template: str, **values: Any) -> None:
    templates = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": "{:.0%}".format, "count": "{:,}".format, "decimal": "{:.3f}".format}
    path.write_text(templates.get_template(template).render(**values), "utf-8", "replace")
