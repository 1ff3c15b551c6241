from dnn.ops.nn.activations import celu as celu
from dnn.ops.nn.activations import elu as elu
from dnn.ops.nn.activations import gelu as gelu
from dnn.ops.nn.activations import glu as glu
from dnn.ops.nn.activations import hard_shrink as hard_shrink
from dnn.ops.nn.activations import hard_sigmoid as hard_sigmoid
from dnn.ops.nn.activations import hard_silu as hard_silu
from dnn.ops.nn.activations import hard_tanh as hard_tanh
from dnn.ops.nn.activations import leaky_relu as leaky_relu
from dnn.ops.nn.activations import log_sigmoid as log_sigmoid
from dnn.ops.nn.activations import log_softmax as log_softmax
from dnn.ops.nn.activations import relu as relu
from dnn.ops.nn.activations import relu6 as relu6
from dnn.ops.nn.activations import selu as selu
from dnn.ops.nn.activations import sigmoid as sigmoid
from dnn.ops.nn.activations import silu as silu
from dnn.ops.nn.activations import soft_shrink as soft_shrink
from dnn.ops.nn.activations import softmax as softmax
from dnn.ops.nn.activations import softplus as softplus
from dnn.ops.nn.activations import softsign as softsign
from dnn.ops.nn.activations import sparse_plus as sparse_plus
from dnn.ops.nn.activations import sparse_sigmoid as sparse_sigmoid
from dnn.ops.nn.activations import sparsemax as sparsemax
from dnn.ops.nn.activations import squareplus as squareplus
from dnn.ops.nn.activations import tanh_shrink as tanh_shrink
from dnn.ops.nn.activations import threshold as threshold
from dnn.ops.nn.attention import dot_product_attention as dot_product_attention
from dnn.ops.nn.batch_norm import batch_normalization as batch_normalization
from dnn.ops.nn.batch_norm import moments as moments
from dnn.ops.nn.blocks import depth_to_space as depth_to_space
from dnn.ops.nn.blocks import fold as fold
from dnn.ops.nn.blocks import space_to_depth as space_to_depth
from dnn.ops.nn.blocks import unfold as unfold
from dnn.ops.nn.convolution import conv as conv
from dnn.ops.nn.convolution import conv_transpose as conv_transpose
from dnn.ops.nn.convolution import depthwise_conv as depthwise_conv
from dnn.ops.nn.convolution import separable_conv as separable_conv
from dnn.ops.nn.crossentropy import binary_crossentropy as binary_crossentropy
from dnn.ops.nn.crossentropy import categorical_crossentropy as categorical_crossentropy
from dnn.ops.nn.crossentropy import (
    sparse_categorical_crossentropy as sparse_categorical_crossentropy,
)
from dnn.ops.nn.encoding import multi_hot as multi_hot
from dnn.ops.nn.encoding import one_hot as one_hot
from dnn.ops.nn.normalization import layer_normalization as layer_normalization
from dnn.ops.nn.normalization import normalize as normalize
from dnn.ops.nn.normalization import rms_normalization as rms_normalization
from dnn.ops.nn.pooling import adaptive_average_pool as adaptive_average_pool
from dnn.ops.nn.pooling import adaptive_max_pool as adaptive_max_pool
from dnn.ops.nn.pooling import average_pool as average_pool
from dnn.ops.nn.pooling import max_pool as max_pool
from dnn.ops.nn.similarity import psnr as psnr

hard_swish = hard_silu
swish = silu
