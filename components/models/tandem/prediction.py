"""The losses of a prediction network, whose target has one right answer."""

from ...networks.generators import Generator
from ..base import Terms
from .pairs import Pairs

# The share of feature channels to drop: of the backbone's features or, with no backbone, of the U-Net's deepest level.
_DROPOUT_ON_PAIRS = 0.3
_DROPOUT_ON_PSEUDO_LABELS = 0.8


def prediction_terms(network: Generator, pairs: Pairs, pseudo_pairs: Pairs | None) -> Terms:
    """Return the supervised loss on `pairs` and, for a target of classes, the consistency loss on `pseudo_pairs`.

    Both use the target modality's `distance`. For classes that is the cross-entropy. On pairs it weighs each pixel by
    the inverse square root of its class's area in the crop, and on pseudo-labels it is unweighted.
    """
    target = network.target
    prediction = network(pairs.source, pairs.features, _DROPOUT_ON_PAIRS)
    terms = {"paired": target.distance(prediction, pairs.target)}

    if pseudo_pairs is not None and target.is_categorical:
        # The pseudo-labels were made from the same images with no dropout.
        perturbed = network(pseudo_pairs.source, pseudo_pairs.features, _DROPOUT_ON_PSEUDO_LABELS)
        terms["consistency"] = target.distance(perturbed, pseudo_pairs.target, balanced=False)
    return terms
