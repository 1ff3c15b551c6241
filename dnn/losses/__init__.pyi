from dnn.losses.focal import BinaryFocalCrossentropy as BinaryFocalCrossentropy
from dnn.losses.focal import CategoricalFocalCrossentropy as CategoricalFocalCrossentropy
from dnn.losses.focal import (
    SparseCategoricalFocalCrossentropy as SparseCategoricalFocalCrossentropy,
)
from dnn.losses.focal import binary_focal_crossentropy as binary_focal_crossentropy
from dnn.losses.focal import categorical_focal_crossentropy as categorical_focal_crossentropy
from dnn.losses.focal import (
    sparse_categorical_focal_crossentropy as sparse_categorical_focal_crossentropy,
)
from dnn.losses.loss import Loss as Loss
from dnn.losses.loss import deserialize as deserialize
from dnn.losses.loss import get as get
from dnn.losses.loss import serialize as serialize
from dnn.losses.margins import CategoricalHinge as CategoricalHinge
from dnn.losses.margins import Hinge as Hinge
from dnn.losses.margins import SquaredHinge as SquaredHinge
from dnn.losses.margins import categorical_hinge as categorical_hinge
from dnn.losses.margins import hinge as hinge
from dnn.losses.margins import squared_hinge as squared_hinge
from dnn.losses.overlap import Dice as Dice
from dnn.losses.overlap import Tversky as Tversky
from dnn.losses.overlap import dice as dice
from dnn.losses.overlap import tversky as tversky
from dnn.losses.probabilistic import BinaryCrossentropy as BinaryCrossentropy
from dnn.losses.probabilistic import CategoricalCrossentropy as CategoricalCrossentropy
from dnn.losses.probabilistic import (
    CategoricalGeneralizedCrossEntropy as CategoricalGeneralizedCrossEntropy,
)
from dnn.losses.probabilistic import KLDivergence as KLDivergence
from dnn.losses.probabilistic import Poisson as Poisson
from dnn.losses.probabilistic import SigmoidCrossEntropy as SigmoidCrossEntropy
from dnn.losses.probabilistic import SoftmaxCrossEntropy as SoftmaxCrossEntropy
from dnn.losses.probabilistic import SparseCategoricalCrossentropy as SparseCategoricalCrossentropy
from dnn.losses.probabilistic import binary_crossentropy as binary_crossentropy
from dnn.losses.probabilistic import categorical_crossentropy as categorical_crossentropy
from dnn.losses.probabilistic import (
    categorical_generalized_cross_entropy as categorical_generalized_cross_entropy,
)
from dnn.losses.probabilistic import kl_divergence as kl_divergence
from dnn.losses.probabilistic import poisson as poisson
from dnn.losses.probabilistic import (
    sparse_categorical_crossentropy as sparse_categorical_crossentropy,
)
from dnn.losses.regression import CosineSimilarity as CosineSimilarity
from dnn.losses.regression import Huber as Huber
from dnn.losses.regression import LogCosh as LogCosh
from dnn.losses.regression import MeanAbsoluteError as MeanAbsoluteError
from dnn.losses.regression import MeanAbsolutePercentageError as MeanAbsolutePercentageError
from dnn.losses.regression import MeanSquaredError as MeanSquaredError
from dnn.losses.regression import MeanSquaredLogarithmicError as MeanSquaredLogarithmicError
from dnn.losses.regression import cosine_similarity as cosine_similarity
from dnn.losses.regression import huber as huber
from dnn.losses.regression import log_cosh as log_cosh
from dnn.losses.regression import mean_absolute_error as mean_absolute_error
from dnn.losses.regression import mean_absolute_percentage_error as mean_absolute_percentage_error
from dnn.losses.regression import mean_squared_error as mean_squared_error
from dnn.losses.regression import mean_squared_logarithmic_error as mean_squared_logarithmic_error
