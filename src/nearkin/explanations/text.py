"""An explanation for the terminal."""

import textwrap

from nearkin.explanations.story import NOTABLE, Story
from nearkin.explanations.wording import aligned, counted, one_line, width_of

MOST_COLUMNS = 14


def as_text(story: Story, width: int) -> str:
    def paragraph(text: str) -> str:
        return textwrap.fill(one_line(text), width)

    opening = [
        story.title,
        f"{story.uncertainty} {story.scope}",
        *(f"! {warning}" for warning in story.warnings),
    ]
    figures = aligned([[one_line(cell, 20) for cell in row[:-1]] for row in story.steps]).splitlines()
    steps = [f"{line}   {row[-1]}".rstrip() for line, row in zip(figures, story.steps, strict=True)]
    parts = [[*map(paragraph, opening)], [*steps, *[paragraph(story.adjustment)] * bool(story.adjustment)]]
    parts.append([paragraph(story.balance)])
    if story.top:
        parts[-1].append(_cases(story))
        parts.append([_columns(story, width)])
    return "\n\n".join(map("\n".join, parts))


def _cases(story: Story) -> str:
    cases = story.cases() + ([story.rest_case] if story.rest.cases else [])
    header = [story.why.id_name or "row", story.target, *["adjusted"] * story.adjusted, "vote", "distance"]
    rows = [[*header, "near in", "far in"]]
    for case in cases:
        figures = [case.id, case.outcome, *[case.adjusted] * story.adjusted, case.weight, case.distance]
        rows.append([*figures, *(", ".join(names[:2]) for names in (case.near, case.far))])
    return aligned(rows, left=(0, len(header), len(header) + 1))


def _columns(story: Story, width: int) -> str:
    """The query beside as many of the cases as fit."""
    lines = [story.column_line(name) for name in story.column_order[:MOST_COLUMNS]]
    for count in range(story.top, 0, -1):
        rows = [["", "this row", *(f"{one_line(case.id, 16)} " for case in story.cases(count)), "whole vote"]]
        for name, own, cells, whole_vote in lines:
            marked = [one_line(cell, 16) + _mark(share) for cell, share in cells[:count]]
            rows.append([one_line(name, 22), one_line(own, 16), *marked, whole_vote])
        table = aligned(rows, left=(0, count + 2))
        if max(map(width_of, table.splitlines())) <= width:
            break
    left_out = len(story.column_order) - len(lines)
    more = f" Not shown: {counted(left_out, 'column')} of less weight." if left_out else ""
    return f"{table}\n  * sets the case apart; ~ makes up for another difference.{more}"


def _mark(share: float) -> str:
    return "*" if share >= NOTABLE else "~" if share <= -NOTABLE else " "
