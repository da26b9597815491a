"""HTML from templates, in which every value is escaped."""

from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from nearkin.explanations import wording
from nearkin.explanations.drawing import as_url


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("nearkin.explanations")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: wording.printable(value) if type(value) is str else value,
    )
    environment.filters.update(as_url=as_url, percent=wording.percent, counted=wording.counted)
    return environment


def render(package: str, template: str, *, whole_page: bool, **values: Any) -> str:
    """Fill one of `package`'s templates, as a page of its own or as a part of a notebook."""
    frame = "page.html" if whole_page else "part.html"
    return _environment(package).get_template(template).render(frame=frame, **values)
