"""Binary votes as arrays, and the latent class model of the raters who cast them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Names = NDArray[np.str_]

# Prior positive rates by latent class. The first half of the classes are negative, and the second half positive.
DEFAULT_POSITIVE_RATES = (0.005, 0.8)
MIN_YOUDEN_INDEX = 0.2  # lower bound on an estimate of the pooled index that is used as a divisor


@dataclass(frozen=True)
class VoteTable:
    """Votes on items. `attributes` and `is_targeted` are indexed by item, the other fields by vote.

    Attributes:
        is_targeted: Whether the item was queried individually, so that its prevalence is higher than in a full form.
    """

    item_indices: Indices
    raters: Names
    is_positive: NDArray[np.bool_]
    weights: Floats
    attributes: Names
    is_targeted: NDArray[np.bool_]

    @property
    def item_count(self) -> int:
        return len(self.attributes)

    def sum_by_item(self, values: NDArray[Any]) -> Floats:
        """Returns each item's weighted sum of `values`, which is indexed by vote."""
        return np.bincount(self.item_indices, values * self.weights, self.item_count).astype(np.float64)

    def count_by_item(self) -> tuple[Floats, Floats]:
        """Returns each item's weighted counts of positive and negative votes."""
        return self.sum_by_item(self.is_positive), self.sum_by_item(~self.is_positive)


@dataclass(frozen=True)
class RaterModel:
    """The parameters of a hierarchical Dawid-Skene model.

    The rater and attribute axes have one extra index, which holds the pooled estimate and serves unknown names.

    Attributes:
        raters: Sorted names.
        attributes: Sorted names.
        positive_rates: Probability of a positive vote, with shape (raters, attributes, classes).
        class_pseudo_counts: Class priors as Dirichlet pseudo-counts, with shape (targeted or not, attributes,
            classes). Their sum over the classes is the sample size behind the estimate.
    """

    raters: Names
    attributes: Names
    positive_rates: Floats
    class_pseudo_counts: Floats

    @classmethod
    def from_prior(cls) -> Self:
        """Returns the model before any vote: the default positive rates, and uniform class priors."""
        no_names = np.array([], np.str_)
        class_count = len(DEFAULT_POSITIVE_RATES)
        pseudo_counts = np.full((2, 1, class_count), 1 / class_count)
        return cls(no_names, no_names, np.array([[DEFAULT_POSITIVE_RATES]]), pseudo_counts)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            raters=np.array(stored["raters"], np.str_),
            attributes=np.array(stored["attributes"], np.str_),
            positive_rates=np.array(stored["rates"]),
            class_pseudo_counts=np.array(stored["shares"]),
        )

    def to_stored(self) -> dict[str, Any]:
        """Returns the JSON of `AggregationState.rater_model`."""
        return {
            "raters": self.raters.tolist(),
            "attributes": self.attributes.tolist(),
            "rates": self.positive_rates.tolist(),
            "shares": self.class_pseudo_counts.tolist(),
        }

    @property
    def class_priors(self) -> Floats:
        """`class_pseudo_counts`, normalized over the classes."""
        return np.asarray(self.class_pseudo_counts / self.class_pseudo_counts.sum(2, keepdims=True))

    @property
    def false_and_true_positive_rates(self) -> Floats:
        """The rates over all attributes, with shape (raters, 2)."""
        class_priors = self.class_priors[:, -1].mean(0)
        return _sum_by_label(self.positive_rates[:, -1] * class_priors) / _sum_by_label(class_priors)

    @property
    def youden_indices(self) -> Floats:
        """The absolute difference of each rater's true and false positive rates."""
        return np.asarray(np.ptp(self.false_and_true_positive_rates, axis=1))

    def find_indices(self, votes: VoteTable) -> tuple[Indices, Indices]:
        """Returns each vote's rater index and each item's attribute index."""
        return _find_indices(self.raters, votes.raters), _find_indices(self.attributes, votes.attributes)

    def compute_log_terms(
        self, votes: VoteTable, rater_indices: Indices, attribute_indices: Indices
    ) -> tuple[Floats, Floats]:
        """Returns the log priors and the log likelihoods, each with shape (items, classes)."""
        log_priors = np.log(self.class_priors)[votes.is_targeted.astype(np.intp), attribute_indices]
        log_rates = np.log(np.stack([1 - self.positive_rates, self.positive_rates]))
        vote_terms = log_rates[votes.is_positive.astype(np.intp), rater_indices, attribute_indices[votes.item_indices]]
        return log_priors, np.stack([votes.sum_by_item(column) for column in vote_terms.T], axis=1)


def _find_indices(sorted_names: Names, names: Names) -> Indices:
    """Returns the index of each of `names` in `sorted_names`, or `len(sorted_names)` if it is missing."""
    return np.where(np.isin(names, sorted_names), np.searchsorted(sorted_names, names), len(sorted_names))


def _sum_by_label(class_values: Floats) -> Floats:
    """Reduces the last axis from latent classes to (negative, positive)."""
    return np.stack([half.sum(-1) for half in np.split(class_values, 2, axis=-1)], axis=-1)
