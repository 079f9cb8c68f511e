"""Time fastsvm beside its peers, and check that its answers are right.

    python asv_benchmarks/compare.py DATA_FOLDER [--workloads NAME ...] [--json FILE]

Each library runs in a process of its own, on all cores, with tol=1e-3 and a 200 MB cache. A time is
the best of several runs and covers all of `fit` or `predict`. Peers get the faster of sparse and
dense input. A ratio is the fastest peer's time over fastsvm's. Exits 1 if an answer is wrong.
"""

import argparse
import importlib
import importlib.util
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import scipy.sparse
from benchmarks import workloads
from benchmarks.common import kkt_gap
from benchmarks.timing import best_time

MODULES = {
    "fastsvm": "fastsvm",
    "sklearn": "sklearn.svm",
    "libsvm": "benchmarks.libsvm_peer",
    "intelex": "sklearnex.svm",
    "aoclda": "reports.aoclda_peer",
}
PACKAGES = {"sklearn": "sklearn", "libsvm": "libsvm", "intelex": "sklearnex", "aoclda": "aoclda"}
#: The peers that finish the workloads on which the others need many minutes.
FAST_PEERS = "intelex", "aoclda"
PILOT_ROWS = 2000
#: The gap of a problem with more rows is checked on a random sample of this many.
GAP_ROWS = 40_000


def input_forms(data):
    """The data as given, and in the other layout unless that would be 99% zeros."""
    if not scipy.sparse.issparse(data.X):
        convert = scipy.sparse.csr_matrix
    elif data.X.nnz > 0.01 * np.prod(data.X.shape):
        convert = scipy.sparse.csr_matrix.toarray
    else:
        return [data]
    return [data, data._replace(X=convert(data.X), X_test=convert(data.X_test))]


def time_form(name, library, data, seconds):
    fit, model = best_time(lambda: workloads.build(name, library).fit(data.X, data.y), seconds)
    predict, predicted = best_time(lambda: model.predict(data.X_test), seconds / 2)
    return {"fit": fit, "predict": predict, "model": model, "predicted": predicted}


def promising_forms(name, library, forms):
    """Keep the form that a pilot on a sample shows to be faster at each job."""
    if len(forms) == 1:
        return forms
    rows = np.random.RandomState(0).permutation(len(forms[0].y))[:PILOT_ROWS]
    samples = [f._replace(X=f.X[rows], y=f.y[rows], X_test=f.X_test[:500]) for f in forms]
    pilots = [time_form(name, library, sample, 0.1) for sample in samples]
    best = {job: min(pilot[job] for pilot in pilots) for job in ("fit", "predict")}
    return [f for f, p in zip(forms, pilots) if any(p[job] == best[job] for job in best)]


def measure(name, peer, data):
    """Run in a fresh process: one library on one workload."""
    library = importlib.import_module(MODULES[peer])
    if not hasattr(library, workloads.describe(name).estimator):
        return None
    if peer == "fastsvm":
        few = data.X[:40_000], data.y[:40_000]
        workloads.build(name, library).fit(*few).predict(data.X_test)  # compiles
    forms = [data] if peer == "fastsvm" else input_forms(data)
    if peer == "libsvm":  # it stores all data as sparse rows
        forms = [form for form in forms if scipy.sparse.issparse(form.X)]
    if peer == "aoclda":  # it takes only dense rows
        forms = [form for form in forms if not scipy.sparse.issparse(form.X)]
    if not forms:
        return None
    runs = [time_form(name, library, form, 2.0) for form in promising_forms(name, library, forms)]
    result = {job: min(run[job] for run in runs) for job in ("fit", "predict")}
    if peer == "fastsvm":
        result["gap"] = kkt_gap(runs[0]["model"], data.X, data.y, most_rows=GAP_ROWS)
        result["error"] = workloads.held_out_error(name, runs[0]["predicted"], data.y_test)
    return result, runs[0]["predicted"]


def compare(name, peers, folder):
    results, predictions = {}, {}
    if name in workloads.LARGE:
        peers = []
    elif workloads.describe(name).is_slow_for_peers:
        peers = [peer for peer in peers if peer in FAST_PEERS]
    for peer in ["fastsvm", *peers]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            measured = process.submit(measure, name, peer, workloads.load(name, folder)).result()
        if measured:
            results[peer], predictions[peer] = measured
    ours = results["fastsvm"]
    leeway = 0.02 if "SVR" in workloads.describe(name).estimator else 0
    ours["right"] = ours["gap"] <= 1.1e-3
    if "sklearn" in predictions:
        agrees = abs(predictions["fastsvm"] - predictions["sklearn"]) <= leeway
        ours["agreement"] = float(np.mean(agrees))
        ours["right"] &= ours["agreement"] >= 0.995
    for job in "fit", "predict":
        fastest = min((results[p][job] for p in peers if p in results), default=np.nan)
        ours[f"{job}_ratio"] = fastest / ours[job]
    return results


def report(name, results, peers):
    ours, cells = results["fastsvm"], [name]
    for job in "fit", "predict":
        times = (f"{results[p][job]:.3g}" if p in results else "none" for p in peers)
        cells += [f"{ours[job]:.3g}", " / ".join(times), f"{ours[job + '_ratio']:.1f}x"]
    verdict = "" if ours["right"] else " WRONG"
    cells += [f"{ours['gap']:.2e}", f"{ours.get('agreement', np.nan):.2%}{verdict}"]
    print("|", " | ".join(cells).replace("nanx", "none").replace("nan%", "none"), "|", flush=True)


def summarise(everything):
    # A linear kernel predicts by one product, which says nothing about the other kernels.
    without_products = [name for name in workloads.WORKLOADS if not name.endswith("-linear")]
    groups = {
        "the everyday": workloads.EVERYDAY,
        "the sweep": workloads.SWEEP,
        "the eleven": workloads.ELEVEN,
        "the twenty": workloads.WORKLOADS,
        "the twenty but the three -linear ones": without_products,
    }
    for title, group in groups.items():
        found = [everything[name]["fastsvm"] for name in group if name in everything]
        for job in ("fit", "predict") if found else ():
            ratios = [results[f"{job}_ratio"] for results in found]
            mean = np.exp(np.log(ratios).mean())
            print(f"{title}, {job}: geometric mean {mean:.1f}x, worst {min(ratios):.1f}x")


def draw(everything, path):
    from matplotlib.figure import Figure

    ax, places = Figure((8, 9), layout="constrained").subplots(), np.arange(len(everything))
    for job, shift in ("fit", -0.2), ("predict", 0.2):
        ratios = [results["fastsvm"][f"{job}_ratio"] for results in everything.values()]
        # Bars begin at 1, so that one for a lost race points the other way.
        bars = ax.barh(places + shift, np.subtract(ratios, 1), 0.4, left=1, label=job)
        ax.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=2, fontsize=8)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlim=(0.3, 1500), xlabel="times as fast as the fastest peer")
    ax.margins(y=0.01)
    ax.set_yticks(places, everything)
    ax.invert_yaxis()
    ax.legend()
    ax.figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="holds the data files")
    parser.add_argument("--workloads", nargs="+", help="default: all that the folder holds")
    parser.add_argument("--sweep", action="store_true", help="race on seeded everyday problems")
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--chart", type=Path, help="draw the ratios here; needs matplotlib")
    arguments = parser.parse_args()
    names = list(workloads.SWEEP) if arguments.sweep else arguments.workloads
    names = names or workloads.real_names(arguments.folder)
    if not names:
        parser.error(f"{arguments.folder} holds no workload; see docs/benchmarks.md")
    peers = [peer for peer, package in PACKAGES.items() if importlib.util.find_spec(package)]
    others = " / ".join(peers)
    print(
        f"| Workload | Fit, s | {others} | Ratio |",
        f"Predict, s | {others} | Ratio | KKT gap | Agreement |",
    )
    print("|---" * 9 + "|")
    everything = {}
    for name in names:
        everything[name] = compare(name, peers, arguments.folder)
        report(name, everything[name], peers)
    summarise(everything)
    if arguments.json:
        arguments.json.write_text(json.dumps(everything, indent=1))
    if arguments.chart:
        draw(everything, arguments.chart)
    return int(not all(results["fastsvm"]["right"] for results in everything.values()))
