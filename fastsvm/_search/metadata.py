"""Where the further arguments of a search's `fit` go, with or without scikit-learn's routing."""

from __future__ import annotations

from typing import Any, NamedTuple

from fastsvm._estimators.base import Fitted
from fastsvm._estimators.wrappers import is_pipeline, transforms_target
from fastsvm._parameters import Parameters, sklearn_settings


class Routed(NamedTuple):
    """The arguments of the estimator's `fit`, of the scorer and of the splitter."""

    fit: Parameters
    score: Parameters
    split: Parameters
    #: scikit-learn's scorer, if the arguments are for that to route further.
    scorer: Any = None


def is_routing() -> bool:
    """Whether scikit-learn's metadata routing is on."""
    return sklearn_settings().get("enable_metadata_routing", False)


def stand_in(search: Any) -> Any:
    """Return the GridSearchCV whose routing a search has."""
    from sklearn.model_selection import GridSearchCV

    return GridSearchCV(
        search.estimator, {}, scoring=search.scoring, cv=search.cv, refit=search.refit
    )


def _weights_name(estimator: Fitted) -> str:
    if transforms_target(estimator):
        return _weights_name(estimator.regressor)
    if not is_pipeline(estimator):
        return "sample_weight"
    return f"{estimator.steps[-1][0]}__{_weights_name(estimator.steps[-1][1])}"


def _as_requested(search: Any, method: str, given: Parameters) -> Routed:
    from sklearn.metrics import check_scoring
    from sklearn.utils.metadata_routing import process_routing

    routed = process_routing(stand_in(search), method, **given)
    score = dict(routed["scorer"].get("score", {}))
    return Routed(
        fit=dict(routed["estimator"].get("fit", {})),
        score=score,
        split=dict(routed["splitter"].get("split", {})),
        scorer=check_scoring(search.estimator, search.scoring) if score else None,
    )


def route(search: Any, method: str, given: Parameters) -> Routed:
    """Share out the arguments of `fit` or `score`.

    Without scikit-learn's routing, weights are for both the last step and the scores.
    """
    given = {name: value for name, value in given.items() if value is not None}
    if given and is_routing():
        return _as_requested(search, method, given)
    split = {"groups": given.pop("groups")} if "groups" in given else {}
    score = {"sample_weight": given.pop("sample_weight")} if "sample_weight" in given else {}
    if given and method == "score":
        raise TypeError(f"score takes {sorted(given)} only with scikit-learn's metadata routing.")
    weights = {_weights_name(search.estimator): value for value in score.values()}
    return Routed(weights | given, score, split)


def by_stage(pipeline: Fitted, metadata: Parameters) -> tuple[Parameters, Parameters]:
    """Return the arguments of the earlier steps, as a pipeline, and those of the last step."""
    name = pipeline.steps[-1][0]
    if metadata and is_routing():
        from sklearn.utils.metadata_routing import process_routing

        wanted = pipeline[:-1].get_metadata_routing().consumes("fit_transform", metadata)
        late = process_routing(pipeline, "fit", **metadata)[name]["fit"]
        return {key: metadata[key] for key in wanted}, dict(late)
    early = {key: value for key, value in metadata.items() if not key.startswith(f"{name}__")}
    late = {key.removeprefix(f"{name}__"): metadata[key] for key in metadata.keys() - early.keys()}
    return early, late
