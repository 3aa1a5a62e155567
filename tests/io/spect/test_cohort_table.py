from contextlib import suppress

import pytest
from cohorts import make_table_columns, save_table
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_lpnt.errors import InputError
from napari_lpnt.io.spect.cohort_table import read_cohort_table
from napari_lpnt.io.spect.review_labels import is_review_table, save_review_label
from napari_lpnt.spect.measurement import Ratios
from napari_lpnt.workflows.spect.samples import CohortFiles
from napari_lpnt.workflows.spect.training import load_cohort, train_from_table

HEADER = "subject,age,diagnosis,caudate_left,caudate_right,putamen_left,putamen_right\n"
CLEAN = HEADER + "007,61.5,PD,2.1,2.2,0.9,1.1\n010,70,HC,3,3.1,2.4,2.5\n"
AGES = "PATNO,EVENT_ID,AGE_AT_VISIT\n3001,SC,60.1\n3001,V04,61.2\n3002,SC,70\n3003,SC,55\n"
STATUS = "PATNO,COHORT\n3001,1\n3002,2\n3003,4\n"
VISITS = "3001,V04,1,2,3,4\n3001,SC,1,2,3,5\n3002,SC,1,2,3,6\n3003,SC,1,2,3,7\n3004,SC,1,2,3,8\n"


@pytest.fixture
def write_text(tmp_path):
    def write_file(text, name="cohort.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_file


def load_rows(path, *joins):
    samples = load_cohort(CohortFiles(path, joins), "unused").samples
    return [
        (sample.subject, sample.age, sample.is_abnormal, sample.ratios.putamen_left)
        for sample in samples
    ]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffMy cohort\n\n" + CLEAN.replace(",", ";").replace(".", ",") + ";;;\n",
        CLEAN.upper().replace("_", " ").replace(",", " , "),
        CLEAN.replace("PD", "Abnormal").replace("HC", "normal"),
        CLEAN.replace("PD", "1").replace("HC", "0.0"),
        CLEAN.replace("PD", "Parkinson’s Disease").replace("HC", "Healthy Control"),
        CLEAN.replace("age", "Age (years)").replace("putamen_left", "Left putamen"),
    ],
)
def test_load_cohort_with_format_variants_gives_same_samples(write_text, text):
    assert load_rows(write_text(text)) == [("007", 61.5, True, 0.9), ("010", 70, False, 2.4)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("HC", "2", "row 3, column 'diagnosis'"),
        ("PD", "PD?", "row 2, column 'diagnosis'"),
        ("61.5", "1961", "row 2, column 'age'"),
        ("2.4", "-999", "row 3, column 'putamen_left'"),
        ("0.9", "low", "row 2, column 'putamen_left'"),
        ("010", "", "row 3, column 'subject'"),
        ("age", "age (months)", "must be in years"),
        ("age", "weight", "gives no ages"),
        ("diagnosis", "site", "gives no diagnoses"),
        ("putamen_right", "other", "no 'putamen_right' column"),
    ],
)
def test_load_cohort_with_invalid_value_names_row_and_column(write_text, old, new, message):
    with pytest.raises(InputError, match=message):
        load_rows(write_text(CLEAN.replace(old, new)))


def test_load_cohort_with_incomplete_rows_excludes_and_lists_them(write_text):
    incomplete_rows = "a,,HC,3,3,2,2\nb,60,HC,3,,2,2\nc,60,,3,3,2,2\nd,60,excluded,3,3,2,2\n"
    cohort = load_cohort(CohortFiles(write_text(CLEAN + incomplete_rows)), "unused")
    assert len(cohort) == 2
    assert {note.code for note in cohort.notes} == {"rows_excluded"}
    messages = [note.message for note in cohort.notes]
    for name, reason in zip(
        "abcd", ["No age", "four ratios", "No diagnosis", "as excluded"], strict=True
    ):
        assert any(f"{name} (row" in message and reason in message for message in messages)


@pytest.mark.parametrize(
    ("pattern", "source"), [("DATSCAN_{}", "occipital"), ("{}_REF_CWM", "white-matter")]
)
def test_load_cohort_with_ppmi_layout_joins_on_subject_and_visit(write_text, pattern, source):
    names = map(pattern.format, ["CAUDATE_R", "CAUDATE_L", "PUTAMEN_R", "PUTAMEN_L"])
    path = write_text(f"PATNO,EVENT_ID,{','.join(names)}\n{VISITS}")
    joins = write_text(AGES, "ages.csv"), write_text(STATUS, "status.csv")

    assert load_rows(path, *joins) == [
        ("3001", 61.2, True, 4),
        ("3001", 60.1, True, 5),
        ("3002", 70, False, 6),
    ]
    first = read_cohort_table(path, joins).entries[0]
    assert str(first.ratios) == str(Ratios(2.0, 1.0, 4.0, 3.0))
    assert source in first.provenance.regions


def test_load_cohort_join_ignores_leading_zeros_unless_ambiguous(write_text):
    without_ages = write_text(CLEAN.replace("61.5", "").replace(",70,", ",,"))
    assert [
        row[1] for row in load_rows(without_ages, write_text("id,age\n7,50\n10,51\n", "a.csv"))
    ] == [50, 51]
    assert [
        row[1] for row in load_rows(without_ages, write_text("id,age\n7,50\n007,52\n", "a.csv"))
    ] == [52]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("subject,age\n007,50\n007,51\n", "row 3, column 'age'"),
        ("subject,diagnosis\n007,HC\n", "disagree"),
        ("subject,age\nnobody,50\n", "No subject"),
    ],
)
def test_load_cohort_with_conflicting_join_raises(write_text, other, message):
    with pytest.raises(InputError, match=message):
        load_rows(write_text(CLEAN), write_text(other, "other.csv"))


def test_save_review_label_changes_only_one_row(write_text, tmp_path):
    source = write_text(
        "Title\nSubject,Dx,Scan,Score\n01,HC,a.nii,-1.5\n02,,b.nii,=x\n03,PD,c.nii,\n"
    )
    copy = tmp_path / "elsewhere" / "reviewed.tsv"
    for name in ("a.nii", "b.nii", "c.nii"):
        write_text(name, name)
    assert not is_review_table(source)
    save_review_label(source, copy, 0, tmp_path / "a.nii", "normal", "control")
    assert is_review_table(copy)
    save_review_label(copy, copy, 1, tmp_path / "b.nii", "normal", None)
    save_review_label(copy, copy, 2, tmp_path / "c.nii", "excluded", "abnormal")

    assert [
        (e.subject, e.diagnosis, e.is_accepted, e.scan_path)
        for e in read_cohort_table(copy).entries
    ] == [
        ("01", "control", True, tmp_path / "a.nii"),
        ("02", "normal", True, tmp_path / "b.nii"),
        ("03", "abnormal", False, tmp_path / "c.nii"),
    ]
    assert "\t-1.5\t" in copy.read_text() and "\t=x\t" in copy.read_text()
    assert tmp_path.name not in copy.read_text()
    with pytest.raises(InputError, match="have changed"):
        save_review_label(copy, copy, 0, tmp_path / "b.nii", "abnormal", None)


FRAGMENTS = [b"", b",", b"\t", b"\n", b'"', b"\0", b"\xff", b"nan", b"1e999", b"-", b"scan", b"age"]


@settings(max_examples=100)
@given(
    st.sampled_from([".csv", ".tsv", ".xlsx"]),
    st.lists(
        st.tuples(
            st.floats(0, 1), st.integers(0, 12), st.sampled_from(FRAGMENTS) | st.binary(max_size=6)
        ),
        min_size=1,
        max_size=4,
    ),
)
def test_train_from_table_with_corrupt_table_raises_only_input_error(
    tmp_path_factory, suffix, edits
):
    path = save_table(
        tmp_path_factory.mktemp("corrupt") / f"cohort{suffix}", make_table_columns(16)
    )
    data = bytearray(path.read_bytes())
    for position, length, fragment in edits:
        start = int(position**2 * len(data))
        data[start : start + length] = fragment
    path.write_bytes(data)
    with suppress(InputError):
        model, _ = train_from_table(CohortFiles(path, (path,)), "SQ1")
        assert 6 <= model.control_scan_count <= 16


@pytest.mark.parametrize(
    "label", ["PD-", "PD+", "PD −", "-PD", "PD (-)", "~PD", "PD*", "HC?", "¬PD"]
)
def test_read_cohort_table_rejects_diagnosis_with_symbol(write_text, label):
    with pytest.raises(InputError, match="not a known diagnosis"):
        read_cohort_table(write_text(CLEAN.replace("PD", label)))


@pytest.mark.parametrize("label", ["P.D.", "Parkinson’s disease", "parkinson_disease"])
def test_read_cohort_table_accepts_diagnosis_with_separators(write_text, label):
    assert (
        read_cohort_table(write_text(CLEAN.replace("PD", label))).entries[0].diagnosis == "abnormal"
    )


def test_read_cohort_table_ignores_means_and_joins_ids_saved_as_floats(write_text):
    source = write_text(CLEAN.replace("PD", "") + "Mean,65.75,,2.55,2.65,1.65,1.8\n")
    table = read_cohort_table(source, [write_text("subject,diagnosis\n7.0,PD\n", "other.csv")])
    assert [entry.diagnosis for entry in table.entries] == ["abnormal", "control"]
