import base64
import io
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from nearkin.explanations.record import Explanation, Step
from nearkin.explanations.story import Story
from nearkin.explanations.wording import aligned, amount, percent, printable, spelled


def refusal():
    """The two heaviest cases are good, and the vote is bad."""
    shares = {"bad": 0.55, "good": 0.45}
    return Explanation(
        id="007",
        id_name="customer",
        target_name="outcome",
        same=None,
        prediction="bad",
        probabilities={"bad": 0.6, "good": 0.4},
        level=0.9,
        prediction_set=["bad", "good"],
        interval=None,
        ids=np.array(["a1", "a2", "a3", "a4", "a5"], object),
        distances=np.array([1.0, 2.0, 3.0, 3.0, 4.0]),
        weights=np.array([0.25, 0.2, 0.2, 0.2, 0.15]),
        targets=np.array(["good", "good", "bad", "bad", "bad"], object),
        adjustments=None,
        adjustment_by_column={},
        steps=[Step("vote", "shares", shares), Step("calibration", "sharpened", {"bad": 0.6, "good": 0.4})],
        base_rate={"bad": 0.28, "good": 0.72},
        query={"income": 100.0, "home": "rent", "since": "2020-01-02"},
        cases={
            "income": np.array([101, 900, 80, 70, np.nan]),
            "home": np.array(["owner", "Rent", "rent", None, "rent"], object),
            "since": np.array(
                ["2019-05-01", "2020-01-03", "2021-01-01", "NaT", "2018-01-01"], "datetime64[s]"
            ),
        },
        contribution_columns=["income", "home", "since"],
        contributions=np.array([[0, 1, 0], [2.5, 0, -0.5], [1, 0, 2], [1, 1, 1], [2, 0, 2]], float),
        typical_contributions=np.array([3.0, 2.0, 1.0]),
        unusual=False,
        unusualness=0.5,
        out_of_range={},
        notices=[],
    )


def valuation():
    targets, moves = np.array([10.0, 20, 30, 40, 50]), np.array([1.0, 1, 2, 2, 2])
    why = refusal()
    vote, final = why.weights @ targets, why.weights @ (targets + moves)
    return replace(
        why,
        prediction=final,
        probabilities=None,
        prediction_set=None,
        interval=(15, 45),
        targets=targets,
        adjustments=moves,
        adjustment_by_column={"income": 2.0, "home": -0.45},
        steps=[Step("vote", "mean", vote), Step("adjustment", "moved", final)],
        base_rate=33.0,
    )


def words(why, top):
    return [" ".join(text.split()) for text in (why.to_text(top), re.sub("<[^>]*>", " ", why.to_html(top)))]


def test_cases_that_contradict_the_prediction_are_said_to():
    for text in words(refusal(), 2):
        assert "hold 45% of the vote and lean to good, against the prediction" in text
        assert "other 3 100% bad 55%" in text
    assert "against" not in refusal().to_text(5)


def test_a_step_that_overturns_the_whole_vote_is_named():
    why = refusal()
    final = {"bad": 0.3, "good": 0.7}
    why = replace(
        why, prediction="good", probabilities=final, steps=[*why.steps, Step("class weights", "", final)]
    )
    assert "It rests on the class weights step" in Story(why, 5).balance


def test_every_step_is_shown():
    assert Story(refusal(), 2).steps[1:] == [
        ["Base rate", "28%", "72%", "all stored rows, before looking at this one"],
        ["Vote", "55%", "45%", "shares"],
        ["After calibration", "60%", "40%", "sharpened"],
    ]
    for text in words(valuation(), 2):
        assert "outcome is about 29.55 90% range: 15 to 45" in text
        assert "income +2 and home -0.45" in text
        assert "other 3 39.09 41.09 55%" in text


def test_what_makes_a_case_near_or_far():
    story = Story(refusal(), 2)
    assert [(case.near, case.far) for case in story.cases()] == [
        (["income", "since"], ["home"]),
        (["home", "since"], ["income"]),
    ]
    assert story.column_line("home").whole_vote == "55% the same"
    assert story.column_line("income").whole_vote == "median 101"
    assert story.column_line("since").cells == [("2019-05-01", 0), ("2020-01-03", -0.2)]


def test_warnings():
    why = replace(
        refusal(), unusual=True, out_of_range={"income": (5.0, 90.0)}, id="a1", distances=np.arange(5.0)
    )
    for text in words(why, 2):
        assert "Unusual" in text
        assert "income is 100, outside the stored range of 5 to 90" in text
        assert "itself a stored case" in text


def test_a_vote_of_no_cases():
    why = refusal()
    empty = {
        name: getattr(why, name)[:0] for name in ("ids", "distances", "weights", "targets", "contributions")
    }
    why = replace(why, **empty, cases={name: cells[:0] for name, cells in why.cases.items()})
    assert "No stored case may vote" in why.to_text()
    assert "<img" in why.to_html()


def test_the_picture_joins_every_case_at_its_true_distance():
    links = refusal().plot().axes[0].collections[0].get_segments()
    np.testing.assert_allclose([np.hypot(*(end - start)) for start, end in links], refusal().distances)
    ends = np.array([end for _, end in valuation().plot().axes[0].collections[0].get_segments()])
    np.testing.assert_array_equal(ends.T, [[1, 2, 3, 3, 4], [11, 21, 32, 42, 52]])


def test_a_page_needs_nothing_else_and_text_stays_text():
    nasty = r"<b>$\x$"
    why = replace(valuation(), target_name=nasty + "\x00")
    page = why.to_html()
    assert "<b>" not in page + why._repr_html_()
    assert "<html" not in why._repr_html_()
    (source,) = re.findall(r'(?:src|href)="([^"]*)"', page)
    drawing = ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))
    assert nasty in "".join(drawing.itertext())
    why.plot().savefig(io.BytesIO())


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (amount(145893.96), "145,894"),
        (amount(0.000123456), "0.0001235"),
        (amount(0), "0"),
        (percent(0.99999), ">99.9%"),
        (percent(1e-9), "<0.1%"),
        (spelled(np.float32(0.1)), "0.1"),
        (spelled(2007.0), "2007"),
        (spelled(np.datetime64("2024-03-04T05:06")), "2024-03-04 05:06:00"),
        (printable("a\x1b[2J\u202eb"), r"a\x1b[2J\u202eb"),
        (aligned([["東京", "1"], ["a\nb", "22"]]), "  東京   1\n  a\\nb  22"),
    ],
)
def test_wording(found, expected):
    assert found == expected
