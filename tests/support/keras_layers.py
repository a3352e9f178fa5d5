"""One way to use each layer of Keras 3 and of tf_keras."""

import inspect
from typing import Any, NamedTuple

import numpy as np


class Input(NamedTuple):
    shape: tuple[int, ...]  # without the batch
    dtype: str = "float32"


VECTOR, SEQUENCE, IMAGE, VOLUME, VIDEO = map(Input, [(6,), (6, 4), (8, 8, 3), (4, 4, 4, 2), (2, 4, 4, 4, 2)])
SOUND, IDS, ID, TEXT = Input((64,)), Input((5,), "int64"), Input((1,), "int64"), Input((1,), "string")
WORDS = ["red", "green", "blue"]


class Use(NamedTuple):
    inputs: tuple[Input, ...]
    make: Any  # given the module of layers
    takes_list: bool


def use(name, inputs, *args, takes_list=True, **kwargs):
    inputs = (inputs,) if isinstance(inputs, Input) else tuple(inputs)
    return {name: Use(inputs, lambda layers: getattr(layers, name)(*args, **kwargs), takes_list)}


def uses(names, inputs, *args, **kwargs):
    return {name: use(name, inputs, *args, **kwargs)[name] for name in names.split()}


def in_each_rank(patterns, *args, inputs=(SEQUENCE, IMAGE, VOLUME), **kwargs):
    names = [(pattern.format(rank), given) for pattern in patterns.split() for rank, given in enumerate(inputs, 1)]
    return {name: use(name, given, *args, **kwargs)[name] for name, given in names}


def around(name, inputs, make):
    return {name: Use((inputs,), make, False)}


def spectral_normalization(layers):
    class Unchecked(layers.SpectralNormalization):
        input_spec = None  # tf_keras sets one of Keras 3's, which it then refuses

    return Unchecked(layers.Dense(3))


# These do something else while training.
TRAINING_LAYERS = {
    **uses("Dropout AlphaDropout GaussianDropout GaussianNoise", VECTOR, 0.3),
    **in_each_rank("SpatialDropout{}D", 0.3),
    **uses("BatchNormalization CutMix MixUp Mosaic RandomColorJitter RandomFlip", IMAGE),
    **uses("RandomElasticTransform RandomErasing RandomGaussianBlur RandomGrayscale RandomInvert", IMAGE),
    **uses("RandomPerspective Solarization", IMAGE),
    **uses("RandomBrightness RandomColorDegeneration RandomContrast RandomHue RandomRotation", IMAGE, 0.3),
    **uses("RandomSaturation RandomSharpness RandomZoom RandomHeight RandomWidth", IMAGE, 0.3),
    **uses("RandomShear RandomTranslation", IMAGE, 0.2, 0.2),
    **use("RandomCrop", IMAGE, 5, 5),
    **use("RandomPosterization", IMAGE, 4),
    **around("SpectralNormalization", VECTOR, spectral_normalization),
}

LAYERS = {
    **use("Activation", VECTOR, "swish"),
    **uses("ActivityRegularization ELU Identity LeakyReLU PReLU ReLU Softmax ThresholdedReLU", VECTOR),
    **uses("Dense TernaryDense RepeatVector", VECTOR, 3),
    **use("EinsumDense", SEQUENCE, "abc,cd->abd", (6, 3), bias_axes="d"),
    **use("Lambda", VECTOR, lambda x: x * 2.0 + 1.0),
    **uses("Flatten Masking LayerNormalization RMSNormalization UnitNormalization", SEQUENCE),
    **use("GroupNormalization", SEQUENCE, 2),
    **use("Normalization", VECTOR, mean=0.5, variance=3.0),
    **use("Permute", SEQUENCE, (2, 1)),
    **use("Reshape", SEQUENCE, (3, -1)),
    **uses("Add Average Concatenate Maximum Minimum Multiply Subtract", [SEQUENCE] * 2),
    **use("Dot", [SEQUENCE] * 2, 2, normalize=True),
    **uses("AdditiveAttention Attention", [SEQUENCE] * 2),
    **use("MultiHeadAttention", [SEQUENCE] * 2, 2, 3, takes_list=False),
    **use("GroupedQueryAttention", [SEQUENCE] * 2, 3, 4, 2, takes_list=False),
    **in_each_rank("Conv{}D Conv{}DTranspose", 3, 2, padding="same"),
    **in_each_rank("SeparableConv{}D LocallyConnected{}D", 2, 3, inputs=(SEQUENCE, IMAGE)),
    **in_each_rank("DepthwiseConv{}D", 2, inputs=(SEQUENCE, IMAGE)),
    **in_each_rank("AveragePooling{}D MaxPooling{}D AdaptiveAveragePooling{}D AdaptiveMaxPooling{}D UpSampling{}D", 2),
    **in_each_rank("GlobalAveragePooling{}D GlobalMaxPooling{}D"),
    **in_each_rank("Cropping{}D ZeroPadding{}D", 1),
    **uses("GRU LSTM SimpleRNN", SEQUENCE, 3, return_sequences=True),
    **around("GRUCell", SEQUENCE, lambda layers: layers.RNN(layers.GRUCell(3))),
    **around("LSTMCell", SEQUENCE, lambda layers: layers.RNN(layers.LSTMCell(3), unroll=True)),
    **around("SimpleRNNCell", SEQUENCE, lambda layers: layers.RNN(layers.SimpleRNNCell(3), go_backwards=True)),
    **around("RNN", SEQUENCE, lambda layers: layers.RNN([layers.GRUCell(2), layers.SimpleRNNCell(3)])),
    **around("StackedRNNCells", SEQUENCE, lambda layers: layers.RNN(layers.StackedRNNCells([layers.LSTMCell(2)]))),
    **around("Bidirectional", SEQUENCE, lambda layers: layers.Bidirectional(layers.SimpleRNN(2))),
    **around("TimeDistributed", SEQUENCE, lambda layers: layers.TimeDistributed(layers.Dense(2, "swish"))),
    **in_each_rank("ConvLSTM{}D", 2, 2, inputs=(IMAGE, VOLUME, VIDEO)),
    **uses("Embedding ReversibleEmbedding", IDS, 8, 3),
    **use("CategoryEncoding", IDS, 8),
    **use("Discretization", VECTOR, [-0.3, 0.1, 0.4]),
    **use("HashedCrossing", [ID] * 2, 7),
    **use("Hashing", TEXT, 7),
    **use("IntegerLookup", IDS, vocabulary=[1, 3, 4]),
    **use("StringLookup", TEXT, vocabulary=WORDS),
    **use("TextVectorization", TEXT, vocabulary=WORDS, output_sequence_length=3),
    **uses("CenterCrop Resizing", IMAGE, 5, 6),
    **use("Rescaling", IMAGE, 0.3, 0.1),
    **use("AutoContrast", IMAGE, value_range=(-2, 2)),
    # Its symbolic output is its input, which Keras takes for a cycle.
    **around("Equalization", IMAGE, lambda layers: layers.Lambda(layers.Equalization((-2, 2), bins=4), IMAGE.shape)),
    **use("ContrastLimitedAdaptiveHistogramEqualization", IMAGE, value_range=(-2, 2), tile_grid_size=(2, 2)),
    **use("MaxNumBoundingBoxes", IMAGE, 2),
    **around("Pipeline", IMAGE, lambda layers: layers.Pipeline([layers.Rescaling(2.0), layers.CenterCrop(4, 4)])),
    **use("MelSpectrogram", SOUND, fft_length=32, sequence_stride=16, num_mel_bins=4),
    **TRAINING_LAYERS,
}

EXCLUDED_LAYERS = {
    **dict.fromkeys(("Layer", "Wrapper", "AbstractRNNCell"), "a base class"),
    **dict.fromkeys(("FlaxLayer", "JaxLayer", "TorchModuleWrapper"), "it wraps a model of another framework"),
    "STFTSpectrogram": "it needs SciPy, for the kernel of what is then a convolution",
    **dict.fromkeys(("AugMix", "RandAugment"), "it only chains layers that are covered, and takes minutes to trace"),
    "InputLayer": "every model has one",
    "TFSMLayer": "it loads a SavedModel, as the sweep itself does",
    "DenseFeatures": "it needs tf.feature_column, which is deprecated",
}


def layer_names(keras):
    """Of all that this Keras has, without their aliases."""
    classes = (value for value in vars(keras.layers).values() if inspect.isclass(value))
    return sorted({cls.__name__ for cls in classes if issubclass(cls, keras.layers.Layer)})


def activation_names(keras):
    names = (name for name, value in vars(keras.activations).items() if inspect.isfunction(value))
    return sorted(set(names) - {"get", "serialize", "deserialize"})


def activation(keras, name):
    """Twice in a row, since two uses may share what one does not."""
    function, arguments = getattr(keras.activations, name), (0.1, -1.0) if name == "threshold" else ()

    gain = 8.0 if name == "tanh_shrink" else 0.5  # near 0, x - tanh(x) is little but the rounding of tanh

    def twice(x):
        return function(function(x, *arguments) * gain, *arguments)

    return Use((Input((8,)),), lambda layers: layers.Lambda(twice), False)


def sample(given, rng, batch=2):
    shape = (batch, *given.shape)
    if given.dtype == "string":
        return rng.choice(np.array([*WORDS, "Blue, red!"], object), shape)
    return rng.integers(0, 8, shape) if given.dtype == "int64" else rng.uniform(-1, 1, shape).astype(np.float32)
