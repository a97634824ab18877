"""Tables for a paper hold the library's numbers, and users' text stays text in every format."""

import html
import re
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import stats

import imfuse as imf
from imfuse.support.results import cells

LABELS = [
    "Smith & Sons_2",
    "=1+1",
    "50% of $5 #1 {a} ~b ^c \\d",
    "<b>bold</b> | *x* [1]",
    "Müller–Ødegård, Łódź",
    "@cmd -2 +3",
    "007",
]


@pytest.fixture(scope="module")
def awkward():
    studies = imf.Studies.from_estimates(np.arange(7) / 20, np.full(7, 0.3), names=LABELS)
    return imf.table(imf.fuse(studies))


@pytest.fixture(scope="module")
def fit():
    return imf.IntervalGLM.from_formula(
        "high ~ C(race) + female",
        imf.datasets.nhanes(),
        family="binomial",
        weights="weight",
        cluster="psu",
        strata="stratum",
    ).fit()


@pytest.fixture(scope="module")
def posterior():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"g": rng.choice(["a", "b & c"], 80), "y": rng.normal(size=80)})
    first = {"dose": rng.normal(size=80) + rng.normal(0, 0.1, (500, 80))}
    return imf.cut(first, imf.Module.glm("y ~ dose + C(g)", d), rng=1)


def numbers(cell):
    return [float(x.replace(",", "")) for x in re.findall(r"-?\d[\d,]*\.?\d*(?<!,)", cell)]


def pair(table, label):
    """The numbers in a term's row and in the one beneath it."""
    at = list(table.frame.index).index(label)
    return numbers(" ".join(table.frame.iloc[at : at + 2, 0]))


def test_a_regression_shows_bounds_over_intervals(fit):
    table = imf.table(fit, level=0.9, digits=4)
    expected = [*fit.bounds.loc["C(race)[T.white]"], *fit.conf_int(0.9).loc["C(race)[T.white]"]]
    assert pair(table, "race: white") == pytest.approx(expected, abs=5.1e-5)
    foot = table.frame.iloc[:, 0]
    assert list(foot[["N", "Clusters", "Strata", "Weighted"]]) == ["8,591", "31", "15", "yes"]
    assert numbers(foot["Support"]) == [0, 1] and "90%" in table.notes[0]


def test_a_posterior_shows_means_over_intervals(posterior):
    expected = posterior.summary(level=0.8).loc["coef[C(g)[T.b & c]]", ["mean", "lower", "upper"]]
    table = imf.table(posterior, level=0.8, digits=3)
    assert pair(table, "g: b & c") == pytest.approx(list(expected), abs=5.1e-4)


def test_a_parameter_is_not_left_out_for_its_name():
    module = imf.Module({"mu": stats.norm(0, 1), "side_effects": stats.norm(3, 1)})
    table = imf.table(imf.cut(module, rng=1), digits=0)
    assert pair(table, "side_effects") == [3, 1, 5]


def test_results_side_by_side_are_joined_by_term():
    anes = imf.datasets.anes_income()
    fits = {
        right: imf.IntervalGLM.from_formula(
            f"interval(lo, hi) ~ {right}", anes, support=(0, 250)
        ).fit()
        for right in ("age", "educ + age")
    }
    frame = imf.table(fits, digits=3, labels={"educ": "Schooling"}).frame
    for name, one in fits.items():
        assert numbers(frame.loc["age", name]) == list(one.bounds.loc["age"].round(3))
    assert frame.loc["Schooling", "age"] == ""


def test_two_analyses_of_the_same_studies_show_their_data_once():
    trials = imf.datasets.steroids()
    studies = imf.Studies.from_tables(trials.events1, trials.n1, trials.events2, trials.n2)
    frame = imf.table({"A": imf.fuse(studies), "B": imf.fuse(studies, "product")}).frame
    assert frame.filter(like="Events").shape[1] == 2
    assert list(frame.loc["Overall", ["A: 95% CI", "B: 95% CI"]]) == [
        "0.53 to 0.82",
        "0.46 to 0.96",
    ]


def test_labels_rename_a_coefficient_a_shown_label_or_a_variable(fit):
    labels = {"C(race)[T.white]": "Second", "race: black": "Third", "race": "Group"}
    assert {"Second", "Third", "Group: other"} <= set(imf.table(fit, labels=labels).frame.index)
    with pytest.raises(ValueError, match="labels has 'rase'"):
        imf.table(fit, labels={"rase": "Group"})


@pytest.mark.parametrize("bad", [{}, [1], pd.Series([1]), {"a": 3}])
def test_only_results_make_a_table(bad):
    with pytest.raises(ValueError, match="takes a result or a dict"):
        imf.table(bad)


def test_text_stays_text_in_a_spreadsheet(awkward, tmp_path):
    awkward.to_excel(tmp_path / "table.xlsx")
    cells = [c for row in openpyxl.load_workbook(tmp_path / "table.xlsx").active for c in row]
    assert set(LABELS) <= {cell.value for cell in cells}
    assert "f" not in {cell.data_type for cell in cells}


def test_text_stays_text_in_html_and_markdown(awkward):
    page = awkward.to_html()
    assert set(LABELS) <= set(map(html.unescape, re.findall(r"<td[^>]*>([^<]*)</td>", page)))
    rows = [re.split(r"(?<!\\)\|", line)[1:-1] for line in awkward.to_markdown().splitlines()]
    assert set(LABELS) <= {re.sub(r"\\(.)", r"\1", row[0].strip()) for row in rows if row}
    assert len({len(row) for row in rows if row}) == 1


@pytest.mark.latex
def test_latex_compiles_and_reads_back(awkward, fit, posterior, tmp_path):
    tables = [awkward, imf.table({"a_1": fit, "10% & more": fit}), imf.table(posterior)]
    body = "\n".join(rf"\begin{{table}}{table.to_latex()}\end{{table}}" for table in tables)
    head = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs}"
    (tmp_path / "paper.tex").write_text(rf"{head}\begin{{document}}{body}\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True)
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path)
    for label in ["Smith & Sons_2", "=1+1", "50% of $5 #1 {a}", "<b>bold</b>", "g: b & c"]:
        assert label in text.decode()


def test_a_variable_is_renamed_inside_its_transforms():
    formula = "interval(lo, hi) ~ age + I(age**2) + np.log(age):educ"
    model = imf.IntervalGLM.from_formula(formula, imf.datasets.anes_income(), support=(0, 250))
    rows = imf.table(model.fit(), labels={"age": "Age"}).frame.index
    assert {"Age", "Age²", "log(Age) × educ"} <= set(rows)


def test_subgroups_side_by_side_end_with_their_results():
    studies = imf.Studies.from_estimates([0.1, 0.2, 0.3, 0.2], 0.2, names=list("abcd"))
    table = imf.table({"One": imf.fuse(studies[:2]), "Two": imf.random_effects(studies[2:])})
    assert list(table.frame.index) == [*"abcd", "Overall", "Prediction interval"]


def test_shared_notes_come_before_those_of_one_column():
    studies = imf.Studies.from_estimates([0.1, 0.2, 0.3], 0.2)
    notes = imf.table({"A": imf.fuse(studies), "B": imf.fuse(studies, "min")}).notes
    owned = [note.startswith(("A: ", "B: ")) for note in notes]
    assert owned == sorted(owned) and 0 < sum(owned) < len(owned)


def test_a_limit_near_zero_lengthens_only_its_own_row():
    rows = np.array([[3.31, 2.52, 4.04], [1.26, 0.71, 1.83], [0.2532, 0.0077, 0.5979]])
    assert cells("{} {} {}", rows, None) == [
        "3.31 2.52 4.04",
        "1.26 0.71 1.83",
        "0.2532 0.0077 0.5979",
    ]


def test_a_data_frame_is_rounded_and_labelled(fit):
    effects = fit.average_effect("race")[["lower", "upper"]]
    frame = imf.table(effects, digits=3).frame
    assert numbers(" ".join(frame.loc["race: white"])) == list(effects.iloc[0].round(3))
