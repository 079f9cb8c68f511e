"""Files as other tools and people write them, and files that are wrong or hostile."""

import bz2
import gzip
import hashlib
import io
import json
import signal
import struct
import sys
import tracemalloc
import types
import warnings
from pathlib import Path

import numpy as np
import pytest

import fastsvm
from fastsvm import SVC, load, load_svmlight_file, save
from fastsvm import kernels as K
from fastsvm._cli.main import main
from tests.files.fixtures import make
from tests.reference import blobs, start_python

MODEL = (
    b"svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 1 -1\n"
    b"nr_sv 1 1\nSV\n0.5 1:1 2:1\n-0.5 1:-1 2:1\n"
)
FROM_ZERO = [[0, 1, 1], [0, -1, 1]]
FIXTURES = Path(make.__file__).parent / "v1"
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def read(text):
    return load_svmlight_file(io.BytesIO(text.encode()), dense=True)


def saved(model, format="fastsvm"):
    save(model, file := io.BytesIO(), format)
    return file.getvalue()


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_base_of_a_models_indices():
    for reopen in (lambda model: model), (lambda model: load(io.BytesIO(saved(model)))):
        stated = {base: reopen(load(io.BytesIO(MODEL), zero_based=base)) for base in (True, False)}
        assert stated[True].decision_function(FROM_ZERO).tolist() == [1, -1]
        assert stated[False].decision_function(FROM_ZERO).tolist() == [0, 0]
        guessed = reopen(load(io.BytesIO(MODEL)))
        assert guessed.predict([[1, 1], [-1, 1]]).tolist() == [1, -1]
        with pytest.warns(UserWarning, match="zero_based=True"):
            guessed.predict(FROM_ZERO)
    assert saved(stated[True], "libsvm").split() == MODEL.split()
    with pytest.raises(ValueError, match="index 0"):
        load(io.BytesIO(make.LIBSVM_TEXT), zero_based=False)
    with pytest.warns(UserWarning, match="zero_based"):
        load(io.BytesIO(make.LIBSVM_TEXT)).predict([[1]])


@pytest.mark.parametrize(
    "text",
    [
        MODEL[:-1],
        MODEL.replace(b":1\n", b":1 \n")[:-1],
        b"# made by another tool\n#\n" + MODEL,
        b"#" * 9000 + b"\n" + MODEL.replace(b"rho 0", b"rho 0 # none"),
    ],
    ids=range(4),
)
def test_a_model_without_its_last_newline_or_with_comments(text):
    assert load(io.BytesIO(text)).decision_function([[3, 1]]).tolist() == [3]


@pytest.mark.parametrize("text", [MODEL, saved(SVC().fit(*blobs(9, k=3)), "libsvm")], ids="ab")
def test_a_model_cut_anywhere_else_is_an_error_or_a_warning(text):
    for length in range(len(text) - 1):
        with pytest.raises((ValueError, UserWarning), match="cut short"):
            load(io.BytesIO(text[:length]))


@pytest.mark.parametrize(
    "line",
    [
        "#N/A\t1:-2\t2:1",
        "#DIV/0! 1:2",
        "#NAME?",
        "#WERT!\t1:2",
        "#####\t1:2",
        "1\t1:2\t#REF!\t3:1",
        "1\t#N/A",
    ],
)
def test_a_spreadsheets_error_is_no_comment(line):
    with pytest.raises(ValueError, match=r"line 2: .* spreadsheet"):
        read(f"1\t1:1\n{line}\n-1\t2:1\n")


@pytest.mark.parametrize(
    "line",
    ["#1 1:2", "#-1 1:2", "# 1 1:2", "#N/A means missing", "#NOTE! 1: height", "######", "# #N/A"],
)
def test_comments_stay_comments(line):
    assert read(f"1 1:1\n{line}\n-1 2:1\n")[1].tolist() == [1, -1]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("1\u00a01:0.5", "NO-BREAK SPACE"),
        ("\u22121 1:2", "MINUS SIGN"),
        ("1 1:2\u200b", "ZERO WIDTH"),
    ],
)
def test_a_character_from_a_web_page_is_named(line, name):
    with pytest.raises(ValueError, match=name):
        read(line)


@pytest.mark.parametrize(
    "text",
    [
        "1,0.5,7\n-1,2,0\n",
        "label,a,b\r\n1, 0.5, 7\r\n-1, 2, 0\r\n",
        'My data\n\n"y";"a";"b"\n1;0,5;7\n-1;2;0\n',
        "1\t0.5\t7\n-1\t2\t0",
        "1 0.5 7\n-1  2 0\n",
    ],
)
def test_the_lines_that_convert_a_csv_file_work(text, tmp_path, capsys):
    (path := tmp_path / "table.csv").write_bytes(text.encode())
    with pytest.raises(ValueError, match="looks like a CSV") as caught:
        load_svmlight_file(path)
    assert main(["train", str(path)]) == 1 and str(caught.value) in capsys.readouterr().err
    exec("\n".join(map(str.strip, str(caught.value).splitlines()[1:])), {})
    X, y = load_svmlight_file(f"{path}.libsvm", dense=True)
    assert (X.tolist(), y.tolist()) == ([[0.5, 7], [2, 0]], [1, -1])


def test_commands_on_rows_without_sound_labels(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    files = {"train": "1 1:0 2:4\n-1 1:2 2:0\n", "bare": "1:2 2:1\n1:1 2:2\n", "real": "0.5 1:1\n"}
    for name, text in {**files, "model": MODEL.decode()}.items():
        Path(name).write_text(text)
    assert main(["scale", "-s", "range", "-y", "0", "1", "train"]) == 0
    capfd.readouterr()
    assert main(["scale", "-r", "range", "bare"]) == 0
    assert read(capfd.readouterr().out)[0].tolist() == [[1, -0.5], [0, 0]]
    assert main(["scale", "-y", "0", "1", "bare"]) == 1
    with pytest.raises(UserWarning, match=r"line 1: the label 0\.5"):
        main(["predict", "real", "model", "out"])


def test_grid_says_when_it_ignores_c_or_gamma(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fastsvm.dump_svmlight_file(*blobs(), "data")
    with pytest.raises(UserWarning, match=r"-g is ignored.*-log2g null"):
        main(["grid", "-g", "2", "data"])
    rates = []
    for C in "1e-9", "1":
        assert main(["grid", "-c", C, "-w1", "3", "-log2c", "null", "-log2g", "0,0,1", "data"]) == 0
        rates.append(float(capsys.readouterr().out.split()[-1]))
    assert rates[0] == 50 < rates[1]


def test_what_would_not_load_is_not_saved(tmp_path):
    def summed(terms):
        return SVC(kernel=sum((K.RBF(1 + k) for k in range(1, terms)), K.RBF())).fit(*blobs())

    save(deepest := summed(128), path := tmp_path / "model")
    spoiled = fastsvm.LinearSVC().fit(*blobs())
    spoiled.coef_ = spoiled.coef_.astype(np.float32)
    for model, message in (summed(150), "at most 128 deep"), (spoiled, "cannot be saved.*coef"):
        with pytest.raises(ValueError, match=message):
            save(model, path)
    assert load(path).kernel == deepest.kernel


def edited(content, edit):
    """Return a native file after `edit(header)`, with the right checksum."""
    end = 20 + struct.unpack_from("<Q", content, 12)[0]
    edit(header := json.loads(content[20:end]))
    text = json.dumps(header).encode()
    body = content[:12] + struct.pack("<Q", len(text)) + text + content[end:-32]
    return io.BytesIO(body + hashlib.sha256(body).digest())


def test_a_random_state_beyond_its_words_and_arrays_that_overlap():
    def move(header):
        dict(header["parameters"]["dict"])["random_state"]["random"]["tuple"][2] = 10**9

    def repeat(header):
        array = {"array": {"dtype": "|u1", "shape": [2000], "offset": 0}}
        header["attributes"]["dict"].append(["mine", [array] * 300])

    for edit, message in (move, "random state"), (repeat, "overlap"):
        with pytest.raises(ValueError, match=message):
            load(edited((FIXTURES / "nu-svc.fastsvm").read_bytes(), edit))


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, (dict, list)):
            yield from places(item)


HOLLOW = {"array": {"dtype": "<f8", "shape": [10**8, 0], "offset": 0}}
ODD = [None, True, -1, 0, 1, 3, 10**9, 2**70, 0.5, "", "rbf", "<U0", "<i8", [], [[]], {}, HOLLOW]
ODD += [{tag: HOLLOW} for tag in ("tuple", "objects", "dict")] + [{"float": "nan"}, {"dict": []}]


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.fastsvm")), ids=lambda path: path.stem)
def test_any_edit_of_a_header_gives_a_sound_model_or_a_value_error(path):
    random, content, rows = np.random.RandomState(0), path.read_bytes(), make.rows_for(path.stem)

    def edit(header):
        found = list(places(header))
        (holder, key), (other, place) = (found[k] for k in random.randint(len(found), size=2))
        choice = random.randint(len(ODD) + 10)
        if choice >= len(ODD) + 7:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(ODD[choice] if choice < len(ODD) else other[place]))

    def attempt():
        try:
            model = load(file)
            loaded.append(model.predict(rows).shape)
            saved(model), repr(model), getattr(model, "coef_", None)
        except ValueError:
            pass

    loaded = []
    load(path).predict(rows)  # compiles
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(400):
            file = edited(content, edit)
            assert peak_of(attempt) < 2**25
    assert 0 < len(loaded) < 300 and set(loaded) == {(15,)}


@pytest.mark.parametrize(
    "compress", [bytes, gzip.compress, bz2.compress], ids=["plain", "gz", "bz2"]
)
@pytest.mark.parametrize(
    "start", [b"", b"\x89fastsvm\1\0\0\0", b"a,b\n1,2\n"], ids=["zeros", "native", "csv"]
)
def test_a_wrong_file_is_refused_from_its_first_bytes(compress, start, tmp_path):
    (path := tmp_path / "wrong").write_bytes(compress(start + bytes(2**24)))
    (tmp_path / "data").write_text("1 1:1")

    def refuse():
        for reader in load, load_svmlight_file:
            with pytest.raises(ValueError, match="wrong"):
                reader(path)
        assert main(["scale", "-r", str(path), str(tmp_path / "data")]) == 1

    refuse()  # compiles
    assert peak_of(refuse) < 2**22


@pytest.mark.parametrize("width", [3, 3000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_look_at_the_first_bytes_passes_a_sound_file_wherever_it_ends(width, encoding):
    row = "-1 qid:3 " + " ".join(f"{k}: -1.5e-3" for k in range(1, width + 1)) + " # é\r\n"
    for shift in range(16):
        content = (" " * shift + row * (3000 // width)).encode(encoding)
        assert load_svmlight_file(io.BytesIO(content))[0].nnz == 3000


@pytest.mark.parametrize("pack", [bytes, bytes.decode, gzip.compress], ids=["bytes", "str", "gz"])
def test_a_source_needs_only_a_read_without_arguments(pack):
    def source(content):
        return types.SimpleNamespace(read=lambda: pack(content), name="download")

    assert load_svmlight_file(source(b"1 1:2\n" * 3000), dense=True)[0].tolist() == [[2]] * 3000
    assert load(source(MODEL)).decision_function([[3, 1]]).tolist() == [3]
    with pytest.raises(ValueError, match="download"):
        load_svmlight_file(source(b"1 1:two"))


def test_a_compressed_file_of_many_members():
    for module in gzip, bz2:
        assert len(load_svmlight_file(io.BytesIO(module.compress(b"1 1:2\n") * 3000))[1]) == 3000


def test_a_huge_index_costs_a_precomputed_model_no_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (
        MODEL.replace(b"linear", b"precomputed")
        .replace(b"1:1 2:1", b"0:1")
        .replace(b"1:-1 2:1", b"0:2")
    )
    Path("model").write_bytes(text)
    Path("data").write_text("1 0:1 1:4 100000000:1\n-1 0:2 2:1\n")
    arguments = ["predict", "-q", "data", "model", "out"]
    assert main(arguments) == 0 and Path("out").read_text().split() == ["1", "-1"]
    assert peak_of(lambda: main(arguments)) < 2**22


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigterm_during_a_save_leaves_no_draft(tmp_path):
    fastsvm.dump_svmlight_file(*blobs(), tmp_path / "data")
    (tmp_path / "model").write_text("old")
    code = """
        import os, signal, sys
        from fastsvm._cli.main import main
        os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)
        main(["train", "-q", *sys.argv[1:]])
    """
    process = start_python(code, tmp_path / "data", tmp_path / "model")
    process.communicate(timeout=400)
    assert process.returncode == -signal.SIGTERM
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "model"]
    assert (tmp_path / "model").read_text() == "old"
