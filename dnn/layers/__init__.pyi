from dnn.core.serialization import deserialize as deserialize
from dnn.core.serialization import serialize as serialize
from dnn.layers.attention.multi_head import GroupedQueryAttention as GroupedQueryAttention
from dnn.layers.attention.multi_head import MultiHeadAttention as MultiHeadAttention
from dnn.layers.attention.simple import AdditiveAttention as AdditiveAttention
from dnn.layers.attention.simple import Attention as Attention
from dnn.layers.base.input_spec import InputSpec as InputSpec
from dnn.layers.base.layer import Layer as Layer
from dnn.layers.base.wrapper import Wrapper as Wrapper
from dnn.layers.convolution.conv import Conv1D as Conv1D
from dnn.layers.convolution.conv import Conv2D as Conv2D
from dnn.layers.convolution.conv import Conv3D as Conv3D
from dnn.layers.convolution.depthwise import DepthwiseConv1D as DepthwiseConv1D
from dnn.layers.convolution.depthwise import DepthwiseConv2D as DepthwiseConv2D
from dnn.layers.convolution.depthwise import SeparableConv1D as SeparableConv1D
from dnn.layers.convolution.depthwise import SeparableConv2D as SeparableConv2D
from dnn.layers.convolution.pooling import AdaptiveAveragePooling1D as AdaptiveAveragePooling1D
from dnn.layers.convolution.pooling import AdaptiveAveragePooling2D as AdaptiveAveragePooling2D
from dnn.layers.convolution.pooling import AdaptiveAveragePooling3D as AdaptiveAveragePooling3D
from dnn.layers.convolution.pooling import AdaptiveMaxPooling1D as AdaptiveMaxPooling1D
from dnn.layers.convolution.pooling import AdaptiveMaxPooling2D as AdaptiveMaxPooling2D
from dnn.layers.convolution.pooling import AdaptiveMaxPooling3D as AdaptiveMaxPooling3D
from dnn.layers.convolution.pooling import AveragePooling1D as AveragePooling1D
from dnn.layers.convolution.pooling import AveragePooling2D as AveragePooling2D
from dnn.layers.convolution.pooling import AveragePooling3D as AveragePooling3D
from dnn.layers.convolution.pooling import GlobalAveragePooling1D as GlobalAveragePooling1D
from dnn.layers.convolution.pooling import GlobalAveragePooling2D as GlobalAveragePooling2D
from dnn.layers.convolution.pooling import GlobalAveragePooling3D as GlobalAveragePooling3D
from dnn.layers.convolution.pooling import GlobalMaxPooling1D as GlobalMaxPooling1D
from dnn.layers.convolution.pooling import GlobalMaxPooling2D as GlobalMaxPooling2D
from dnn.layers.convolution.pooling import GlobalMaxPooling3D as GlobalMaxPooling3D
from dnn.layers.convolution.pooling import MaxPooling1D as MaxPooling1D
from dnn.layers.convolution.pooling import MaxPooling2D as MaxPooling2D
from dnn.layers.convolution.pooling import MaxPooling3D as MaxPooling3D
from dnn.layers.convolution.resampling import Cropping1D as Cropping1D
from dnn.layers.convolution.resampling import Cropping2D as Cropping2D
from dnn.layers.convolution.resampling import Cropping3D as Cropping3D
from dnn.layers.convolution.resampling import UpSampling1D as UpSampling1D
from dnn.layers.convolution.resampling import UpSampling2D as UpSampling2D
from dnn.layers.convolution.resampling import UpSampling3D as UpSampling3D
from dnn.layers.convolution.resampling import ZeroPadding1D as ZeroPadding1D
from dnn.layers.convolution.resampling import ZeroPadding2D as ZeroPadding2D
from dnn.layers.convolution.resampling import ZeroPadding3D as ZeroPadding3D
from dnn.layers.convolution.transposed import Conv1DTranspose as Conv1DTranspose
from dnn.layers.convolution.transposed import Conv2DTranspose as Conv2DTranspose
from dnn.layers.convolution.transposed import Conv3DTranspose as Conv3DTranspose
from dnn.layers.core.activation import ELU as ELU
from dnn.layers.core.activation import Activation as Activation
from dnn.layers.core.activation import LeakyReLU as LeakyReLU
from dnn.layers.core.activation import Mish as Mish
from dnn.layers.core.activation import PReLU as PReLU
from dnn.layers.core.activation import ReLU as ReLU
from dnn.layers.core.activation import Sigmoid as Sigmoid
from dnn.layers.core.activation import Softmax as Softmax
from dnn.layers.core.activation import Softplus as Softplus
from dnn.layers.core.activation import Softsign as Softsign
from dnn.layers.core.activation import Swish as Swish
from dnn.layers.core.activation import Tanh as Tanh
from dnn.layers.core.basic import ActivityRegularization as ActivityRegularization
from dnn.layers.core.basic import DropMask as DropMask
from dnn.layers.core.basic import Identity as Identity
from dnn.layers.core.basic import Lasso as Lasso
from dnn.layers.core.basic import Masking as Masking
from dnn.layers.core.basic import Ridge as Ridge
from dnn.layers.core.dense import Dense as Dense
from dnn.layers.core.dropout import AlphaDropout as AlphaDropout
from dnn.layers.core.dropout import Dropout as Dropout
from dnn.layers.core.dropout import GaussianDropout as GaussianDropout
from dnn.layers.core.dropout import GaussianNoise as GaussianNoise
from dnn.layers.core.dropout import SpatialDropout1D as SpatialDropout1D
from dnn.layers.core.dropout import SpatialDropout2D as SpatialDropout2D
from dnn.layers.core.dropout import SpatialDropout3D as SpatialDropout3D
from dnn.layers.core.einsum_dense import EinsumDense as EinsumDense
from dnn.layers.core.embedding import Embedding as Embedding
from dnn.layers.core.function import Lambda as Lambda
from dnn.layers.core.input_layer import Input as Input
from dnn.layers.core.input_layer import InputLayer as InputLayer
from dnn.layers.core.merging import Add as Add
from dnn.layers.core.merging import Average as Average
from dnn.layers.core.merging import Concatenate as Concatenate
from dnn.layers.core.merging import Dot as Dot
from dnn.layers.core.merging import Maximum as Maximum
from dnn.layers.core.merging import Minimum as Minimum
from dnn.layers.core.merging import Multiply as Multiply
from dnn.layers.core.merging import Split as Split
from dnn.layers.core.merging import Subtract as Subtract
from dnn.layers.core.merging_functions import add as add
from dnn.layers.core.merging_functions import average as average
from dnn.layers.core.merging_functions import concatenate as concatenate
from dnn.layers.core.merging_functions import dot as dot
from dnn.layers.core.merging_functions import maximum as maximum
from dnn.layers.core.merging_functions import minimum as minimum
from dnn.layers.core.merging_functions import multiply as multiply
from dnn.layers.core.merging_functions import subtract as subtract
from dnn.layers.core.reshaping import Flatten as Flatten
from dnn.layers.core.reshaping import Permute as Permute
from dnn.layers.core.reshaping import RepeatVector as RepeatVector
from dnn.layers.core.reshaping import Reshape as Reshape
from dnn.layers.normalization.batch import BatchNormalization as BatchNormalization
from dnn.layers.normalization.sample import GroupNormalization as GroupNormalization
from dnn.layers.normalization.sample import LayerNormalization as LayerNormalization
from dnn.layers.normalization.sample import RMSNormalization as RMSNormalization
from dnn.layers.normalization.sample import UnitNormalization as UnitNormalization
from dnn.layers.normalization.spectral import SpectralNormalization as SpectralNormalization
from dnn.layers.preprocessing.augmentation import RandomBrightness as RandomBrightness
from dnn.layers.preprocessing.augmentation import RandomContrast as RandomContrast
from dnn.layers.preprocessing.augmentation import RandomCrop as RandomCrop
from dnn.layers.preprocessing.augmentation import RandomFlip as RandomFlip
from dnn.layers.preprocessing.augmentation import RandomRotation as RandomRotation
from dnn.layers.preprocessing.augmentation import RandomTranslation as RandomTranslation
from dnn.layers.preprocessing.augmentation import RandomZoom as RandomZoom
from dnn.layers.preprocessing.discretization import Discretization as Discretization
from dnn.layers.preprocessing.encoding import CategoryEncoding as CategoryEncoding
from dnn.layers.preprocessing.image import CenterCrop as CenterCrop
from dnn.layers.preprocessing.image import Resizing as Resizing
from dnn.layers.preprocessing.lookup import IntegerLookup as IntegerLookup
from dnn.layers.preprocessing.lookup import StringLookup as StringLookup
from dnn.layers.preprocessing.scaling import Normalization as Normalization
from dnn.layers.preprocessing.scaling import Rescaling as Rescaling
from dnn.layers.preprocessing.text import TextVectorization as TextVectorization
from dnn.layers.recurrent.bidirectional import Bidirectional as Bidirectional
from dnn.layers.recurrent.cells import GRUCell as GRUCell
from dnn.layers.recurrent.cells import LSTMCell as LSTMCell
from dnn.layers.recurrent.cells import SimpleRNNCell as SimpleRNNCell
from dnn.layers.recurrent.convolutional import ConvLSTM1D as ConvLSTM1D
from dnn.layers.recurrent.convolutional import ConvLSTM2D as ConvLSTM2D
from dnn.layers.recurrent.convolutional import ConvLSTM3D as ConvLSTM3D
from dnn.layers.recurrent.presets import GRU as GRU
from dnn.layers.recurrent.presets import LSTM as LSTM
from dnn.layers.recurrent.presets import SimpleRNN as SimpleRNN
from dnn.layers.recurrent.protocol import StackedRNNCells as StackedRNNCells
from dnn.layers.recurrent.rnn import RNN as RNN
from dnn.layers.recurrent.time_distributed import TimeDistributed as TimeDistributed

GroupQueryAttention = GroupedQueryAttention
AvgPool1D = AveragePooling1D
AvgPool2D = AveragePooling2D
AvgPool3D = AveragePooling3D
Convolution1D = Conv1D
Convolution1DTranspose = Conv1DTranspose
Convolution2D = Conv2D
Convolution2DTranspose = Conv2DTranspose
Convolution3D = Conv3D
Convolution3DTranspose = Conv3DTranspose
GlobalAvgPool1D = GlobalAveragePooling1D
GlobalAvgPool2D = GlobalAveragePooling2D
GlobalAvgPool3D = GlobalAveragePooling3D
GlobalMaxPool1D = GlobalMaxPooling1D
GlobalMaxPool2D = GlobalMaxPooling2D
GlobalMaxPool3D = GlobalMaxPooling3D
MaxPool1D = MaxPooling1D
MaxPool2D = MaxPooling2D
MaxPool3D = MaxPooling3D
SeparableConvolution1D = SeparableConv1D
SeparableConvolution2D = SeparableConv2D
