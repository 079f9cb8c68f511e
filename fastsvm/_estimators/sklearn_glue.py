"""An estimator's tags and metadata routing. scikit-learn is imported only inside its own calls."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

from fastsvm._estimators.sklearn_bases import Joinable, join_sklearn
from fastsvm._model.model_kernels import model_kernel

Self = TypeVar("Self", bound="SklearnGlue")

UNCHANGED = "$UNCHANGED$"  # the value of scikit-learn's own marker


class SklearnGlue(Joinable):
    """Tags, cloning and metadata routing."""

    _estimator_type: ClassVar[str]
    #: Whether y may have several columns.
    _takes_columns: ClassVar[bool] = False
    #: For each method and argument, what it asks a meta-estimator to pass.
    _requests: dict[str, dict[str, Any]] = {}

    def __sklearn_is_fitted__(self) -> bool:
        return "fit_stats_" in vars(self)

    def __sklearn_clone__(self: Self) -> Self:
        twin = super().__sklearn_clone__()
        if self._requests:
            twin._requests = self._requests
        return twin

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        kind, pairwise = (
            self._estimator_type,
            model_kernel(getattr(self, "kernel", None)).is_pairwise,
        )
        return utils.Tags(
            estimator_type=kind,
            target_tags=utils.TargetTags(
                required=kind != "outlier_detector", multi_output=self._takes_columns
            ),
            classifier_tags=utils.ClassifierTags(multi_label=self._takes_columns)
            if kind == "classifier"
            else None,
            regressor_tags=utils.RegressorTags() if kind == "regressor" else None,
            input_tags=utils.InputTags(sparse=True, pairwise=pairwise),
        )

    def get_metadata_routing(self) -> Any:
        """Return what this estimator asks of scikit-learn's metadata routing.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
        """
        from sklearn.base import BaseEstimator

        join_sklearn()
        request = BaseEstimator.get_metadata_routing(self)  # which reads the methods' signatures
        for method, aliases in self._requests.items():
            for argument, alias in aliases.items():
                getattr(request, method).add_request(param=argument, alias=alias)
        return request

    def _request(self: Self, method: str, **aliases: object) -> Self:
        import sklearn

        if not sklearn.get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                "This method is only available when metadata routing is enabled. "
                "Call sklearn.set_config(enable_metadata_routing=True)."
            )
        changed = {argument: alias for argument, alias in aliases.items() if alias != UNCHANGED}
        request = getattr(self.get_metadata_routing(), method)
        if unknown := sorted(changed.keys() - request.requests.keys()):
            raise TypeError(f"{method} has no {unknown}, only {sorted(request.requests)}.")
        for argument, alias in changed.items():  # scikit-learn checks each
            request.add_request(param=argument, alias=alias)
        self._requests = self._requests | {method: self._requests.get(method, {}) | changed}
        return self

    def set_fit_request(
        self: Self, *, sample_weight: bool | str | None = UNCHANGED, **metadata: bool | str | None
    ) -> Self:
        """Say whether meta-estimators should route weights to `fit`.

        Parameters
        ----------
        sample_weight : bool, str or None
            True to have them, False to go without, a string to have those passed under that name,
            and None to make passing them an error.
        **metadata
            The same for the further arguments that a subclass's `fit` has.

        Returns
        -------
        self
        """
        return self._request("fit", sample_weight=sample_weight, **metadata)


class Scored(SklearnGlue):
    """The glue of an estimator that has `score`."""

    def set_score_request(
        self: Self, *, sample_weight: bool | str | None = UNCHANGED, **metadata: bool | str | None
    ) -> Self:
        """Say whether meta-estimators should route weights to `score`.

        Parameters
        ----------
        sample_weight, **metadata : bool, str or None
            As in `set_fit_request`.

        Returns
        -------
        self
        """
        return self._request("score", sample_weight=sample_weight, **metadata)
