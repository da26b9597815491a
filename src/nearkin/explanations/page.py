"""Explanations as a page that needs no other file."""

from collections.abc import Sequence

from nearkin.explanations.picture import class_colours, picture
from nearkin.explanations.story import NOTABLE, Story
from nearkin.explanations.templating import render

MOST_COLUMNS = 16  # more are folded away


def as_html(stories: Sequence[Story], whole_page: bool = True) -> str:
    return render(
        "nearkin.explanations",
        "explanation.html",
        whole_page=whole_page,
        stories=stories,
        picture=picture,
        class_colours=class_colours,
        notable=NOTABLE,
        most_columns=MOST_COLUMNS,
    )
