"""The gate's self-test: it must stop each planted regression, and pass each harmless change.

    python asv_benchmarks/plants.py [WORDS ...]

Each change is made to a copy of the checkout. A regression is measured on its own path, and a
harmless change on all of them. Exits 1 on a wrong verdict. The whole run takes half an hour.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gate
from benchmarks import work


def after(file, line, added):
    """Return the edit that puts the lines `added` below the one that ends with `line`."""
    return file, f"{line}\n", f"{line}\n{added}\n"


#: The path, and edits as (file, old text, new text).
REGRESSIONS = {
    "a Python check of each row": (
        "predict-one-row",
        after(
            "_estimators/base.py",
            "        fitted = self.__dict__",
            "        assert X.shape[0] and X.nonzero()[0].size",
        ),
    ),
    "a scalar tail": (
        "decision-function",
        (
            "_gram/expansion.py",
            "    return lane_sum(sums)\n",
            "    tail = 0.0\n    for c in range(stop - 2 * lanes(values), stop):\n"
            "        tail += values[c - left] * weights[c]\n"
            "    return lane_sum(sums) + (tail == 1e300)\n",
        ),
    ),
    "extra passes over the variables": (
        "fit-regression",
        after(
            "_solver/driver.py",
            "            active.accept_working_set(chosen, iterations)",
            "            for _ in range(4):\n                active.refresh_state()",
        ),
    ),
    "a copy in another order": (
        "linear-svc",
        after(
            "_linear/design.py",
            "np.arange(len(X) + 1) * X.shape[1]",
            "            X = np.ascontiguousarray(np.asfortranarray(X))",
        ),
    ),
    "a smaller cache": (
        "fit-small-cache",
        ("_estimators/kernel_machine.py", "2**30) * 2**20", "2**30) * 2**20 * 0.75"),
    ),
    "a serial loop": (
        "fit-dense",
        (
            "_solver/gradient.py",
            "        run_tasks(add_piece, range(0, length, width), threads)",
            "        length -= 256\n"
            "        run_tasks(add_piece, range(0, length, width), threads)\n"
            "        length += 256\n        add_piece(length - 256)",
        ),
    ),
    "a second scan of the text": (
        "read-data",
        after(
            "_files/rows.py",
            "    scanner.scan(content, start, stop, out)",
            "    np.cumsum(content[start:stop:10])",
        ),
    ),
    "a header parsed again": (
        "load-model",
        after(
            "_files/native.py",
            "    payload = body[_PREFIX.size :][header_bytes:]",
            "    json.dumps(json.loads(bytes(body[_PREFIX.size :][:header_bytes])))",
        ),
    ),
    "parameters cloned for nothing": (
        "fit-tiny",
        after(
            "_estimators/kernel_machine.py",
            'and return what they ask for."""',
            "    estimator.__sklearn_clone__().__sklearn_clone__()",
        ),
    ),
    "a deep copy for each trial": (
        "search",
        (
            "_search/evaluation.py",
            "copy.copy(job.estimator)",
            "copy.deepcopy(copy.deepcopy(job.estimator))",
        ),
    ),
    "scores computed twice": (
        "linear-svr",
        after(
            "_linear/primal.py",
            "        self.w += length * direction",
            "        self.design.scores(self.w)",
        ),
    ),
    "a slower exponential": (
        "fit-one-class",
        ("_compile/elementary.py", "_Format(32, 23, 127, 6)", "_Format(32, 23, 127, 8)"),
    ),
}
_SPARE = "\n\ndef unused() -> None:\n    pass\n"
HARMLESS = {
    "a comment in compiled code": [after("_solver/smo.py", "import numpy as np", "# A remark.")],
    "a long docstring": [
        ("_estimators/base.py", '"""The base of every estimator.', '"""The base. ' + "More. " * 900)
    ],
    "a renamed local": [("_training/schedule.py", "firsts", "first_problems")],
    "a renamed function": [("_model/streaming.py", "_finished", "_checked_and_finished")],
    "a renamed attribute": [("_solver/selection.py", "_recently_free", "_young")],
    "a renamed compiled helper": [("_gram/dense.py", "_four_queries", "_four_rows")],
    "an unused function": [after("_data/targets.py", "import numpy as np", _SPARE)],
    "an unused import": [
        after("_training/fit.py", "import numpy as np", "import decimal, fractions")
    ],
    "a reworded message": [
        ("_data/checks.py", "Remove or impute such values.", "Drop those rows.")
    ],
    "a moved function": [
        ("_model/streaming.py", "def only_column(", "def _old_only_column("),
        after(
            "_model/streaming.py",
            "import numpy as np",
            "from fastsvm._model.pairs import only_column",
        ),
        after(
            "_model/pairs.py",
            "import numpy as np",
            "def only_column(values):\n    return values[:, 0]",
        ),
    ],
}


def apply(edits, package):
    for file, old, new in edits:
        text = (package / file).read_text("utf-8")
        assert old in text, f"{file} no longer has {old!r}"
        (package / file).write_text(text.replace(old, new), "utf-8")


def measure(edits, paths, machine_code):
    with tempfile.TemporaryDirectory() as folder:
        environment = gate.export(None, Path(folder)) | {"NUMBA_CACHE_DIR": machine_code}
        apply(edits, Path(folder, "fastsvm"))
        return work.measure(environment, paths)


def main(words):
    changes = {title: ([edit], [path]) for title, (path, edit) in REGRESSIONS.items()}
    changes |= {title: (edits, []) for title, edits in HARMLESS.items()}
    titles = [title for title in changes if not words or any(word in title for word in words)]
    with tempfile.TemporaryDirectory() as machine_code, ThreadPoolExecutor(2) as pool:
        subsets = dict.fromkeys(tuple(changes[title][1]) for title in titles)
        bases = {paths: pool.submit(measure, [], paths, machine_code) for paths in subsets}

        def judge(title):
            edits, paths = changes[title]
            found = measure(edits, paths, machine_code)
            rows = list(gate.rises(bases[tuple(paths)].result(), found, gate.LIMITS))
            is_stopped = any(is_worse for *_, is_worse in rows)
            counts = [row for row in rows if row[1] == "instructions"]
            shown = [max(counts, key=lambda row: abs(row[3] / row[2] - 1))]
            shown += [row for row in rows if row[4] and row not in shown]
            moves = (f"{path} {figure} {new / old - 1:+.1%}" for path, figure, old, new, _ in shown)
            print(
                f"| {title} | {'stopped' if is_stopped else 'passed'} | {', '.join(moves)} |",
                flush=True,
            )
            return is_stopped == (title in REGRESSIONS)

        return int(not all(list(pool.map(judge, titles))))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
