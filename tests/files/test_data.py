import bz2
import gzip
import io
import os

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import datasets

from fastsvm import dump_svmlight_file, load_svmlight_file
from tests.reference import mutations

CLEAN = "1 1:0.5 3:-2e-3\n-1\n2.5 2:7\n"
TABLE, LABELS = [[0.5, 0, -2e-3], [0, 0, 0], [0, 7, 0]], [1, -1, 2.5]
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
finite = st.floats(allow_nan=False, allow_infinity=False)


def read(content, **options):
    content = content.encode() if isinstance(content, str) else content
    return load_svmlight_file(io.BytesIO(content), **{"dense": True} | options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.rstrip(),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", " \n\n", " # 9:9\n#\n  ")),
        *(CLEAN.replace(" ", blank) for blank in ("\t", "   ")),
        *(CLEAN.replace("\n", "\r\n").encode(code) for code in ("utf-8-sig", "utf-16")),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        b"# caf\xe9\n" + CLEAN.encode(),
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
        "+1 qid:4 3: -.2E-2 1:+0.50\n-1. qid:5\n25e-1 2:7.",
        "1 0:0.5 2:-2e-3\n-1\n2.5 1:7\n",
    ],
)
def test_files_as_people_save_them(content):
    X, y = read(content)
    assert (X.tolist(), y.tolist()) == (TABLE, LABELS)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 1:0,25", "comma"),
        ("1 2:1 1:1 2:3", "index 2 is repeated"),
        ("1 99999999999:1", "beyond the limit of 2147483647"),
        ("1 -1:1", "not a whole number"),
        ("1 1.5:1", "not a whole number"),
        *(
            (f"1 1:{value}", "not a finite number")
            for value in ("", "nan", "inf", "1e", "1.2.3", "0x1")
        ),
        ("1 1:1e999", "too large"),
        ("1 0.5 0.7", "expected index:value"),
        ("yes 1:1", "expected a numeric label"),
        ("1,2 1:1", "one label for each row"),
        ("1:1", "no label"),
        *((f"1{mark}0.5{mark}7", "CSV") for mark in ",;\t"),
        ("1\0 \x001\0:\x001\0", "not text"),
    ],
)
def test_a_fault_is_blamed_on_its_file_and_line(line, cause, tmp_path):
    (tmp_path / "data").write_text(f"# comment\n\n1 1:1\n{line}\n1 1:1\n")
    with pytest.raises(ValueError, match=f"data, line 4: .*{cause}"):
        load_svmlight_file(tmp_path / "data")


def test_widths_and_bases():
    assert read("1 1:5", n_features=3)[0].tolist() == [[5, 0, 0]]
    assert read("1 1:5", n_features=3, zero_based=True)[0].tolist() == [[0, 5, 0]]
    assert np.isnan(read("1:5\n2:6")[1]).all()
    assert read("1 2147483647:1", dense=False)[0].shape == (1, 2**31 - 1)
    for content, options, message in [
        ("1 4:1", {"n_features": 3}, "n_features=3"),
        ("1 0:1", {"zero_based": False}, "zero_based=False"),
        ("1 2000000000:1", {}, "dense=True"),
        ("# nothing", {}, "no data rows"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "damaged"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(content, **options)


@seeded
@given(st.from_regex(r"[-+]?[0-9]{1,22}(\.[0-9]{0,22})?(e[-+]?[0-9]{1,2})?", fullmatch=True))
def test_numbers_are_rounded_correctly(number):
    X, y = read(f"{number} 1:{number}")
    assert X[0, 0] == y[0] == float(number)


@seeded
@given(
    arrays(float, st.tuples(st.integers(1, 5), st.integers(2, 5)), elements=finite | st.just(0.0)),
    st.booleans(),
)
def test_a_round_trip_keeps_every_bit(table, zero_based):
    file = io.BytesIO()
    dump_svmlight_file(table[:, 1:], table[:, 0], file, zero_based)
    X, y = read(file.getvalue(), n_features=table.shape[1] - 1, zero_based=zero_based)
    np.testing.assert_array_equal(np.column_stack([y, X]), table)


@pytest.mark.parametrize("name", ["plain", "small.gz", "small.bz2"])
def test_a_file_of_many_pieces_against_scikit_learn(name, tmp_path):
    X, y = scipy.sparse.random(3000, 900, 0.04, "csr", random_state=0), np.arange(3000) / 7
    dump_svmlight_file(X, y, tmp_path / name)
    for found, labels in (
        load_svmlight_file(tmp_path / name),
        datasets.load_svmlight_file(str(tmp_path / name)),
    ):
        assert (found != X).nnz == 0 and np.array_equal(labels, y)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "data").write_text(CLEAN)
    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        dump_svmlight_file([[1]], [1], tmp_path / "data")
    assert [path.read_text() for path in tmp_path.iterdir()] == [CLEAN]


def test_mutated_files_give_what_python_reads_or_a_clear_error():
    results = 0
    for content in mutations(CLEAN.encode() * 3, 2000):
        try:
            X, y = read(content, dense=False, zero_based=True)
        except ValueError as error:
            assert str(error).startswith("<file>")
            continue
        lines = [line.partition(b"#")[0].split() for line in content.splitlines()]
        assert y.tolist() == [float(words[0]) for words in lines if words]
        assert X.has_canonical_format and np.isfinite(X.data).all()
        results += 1
    assert results > 100


def test_a_missing_folder_is_not_taken_for_a_file_name(tmp_path):
    with pytest.raises(OSError, match="folder"):
        dump_svmlight_file([[1.0]], [1], f"{tmp_path}/folder/")
    assert not list(tmp_path.iterdir())


def test_dumping_cannot_guess_the_first_index(tmp_path):
    with pytest.raises(ValueError, match="zero_based"):
        dump_svmlight_file([[1.0]], [1], tmp_path / "data", zero_based="auto")
