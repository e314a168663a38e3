"""Small Keras 3 models, each around one kind of layer. A case returns the model and a batch of its inputs."""

import keras
import numpy as np
from keras import layers, ops

ROWS, SEQUENCE, IMAGE, VOLUME = (6,), (8, 4), (8, 8, 4), (4, 4, 4, 2)
WORDS = ["the quick brown fox", "Jumps over, the dog!", "", "the fox"]
LAYERS = {}


def floats(shape, batch=3):
    return np.random.default_rng(0).standard_normal((batch, *shape), np.float32)


def wrapped(function, x):
    """The model that applies a function of Keras tensors to inputs like `x`."""
    inputs = keras.Input(x.shape[1:], dtype="string" if x.dtype == object else x.dtype.name)
    model = keras.Model(inputs, function(inputs))
    rng = np.random.default_rng(1)
    # Fresh biases and statistics are 0 or 1, which would hide an op that ignored them.
    for weight in model.weights:
        if "float" in weight.dtype:
            weight.assign(weight + rng.uniform(0, 0.2, weight.shape))
    return model, x


def on(example, **functions):
    x = floats(example) if isinstance(example, tuple) else example
    LAYERS.update({name: lambda f=function: wrapped(f, x) for name, function in functions.items()})


def each(*makers):
    """Applies several layers side by side."""
    return lambda x: [make()(x) for make in makers]


def adapted(layer, data):
    layer.adapt(data)
    return layer


_ACTIVATIONS = (
    "celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu log_sigmoid log_softmax "
    "mish relu relu6 selu sigmoid silu soft_shrink softmax softplus softsign sparse_plus sparsemax squareplus tanh "
    "tanh_shrink"
)
_MERGES = [layers.Add, layers.Average, layers.Concatenate, layers.Maximum, layers.Minimum, layers.Multiply]

on(
    ROWS,
    activations=lambda x: [layers.Activation(name)(x) for name in _ACTIVATIONS.split()],
    rectifiers=each(layers.PReLU, layers.ELU, lambda: layers.ReLU(2.0, 0.1, 0.5), layers.LeakyReLU),
    merges=lambda x: [merge()([x, x * x]) for merge in _MERGES] + [layers.Dot(1, normalize=True)([x, x + 1])],
    noise=each(lambda: layers.Dropout(0.5), lambda: layers.GaussianNoise(1.0), lambda: layers.AlphaDropout(0.5)),
    shapes=each(lambda: layers.RepeatVector(2), lambda: layers.Reshape((2, 3)), layers.Flatten, layers.Identity),
    numbers=each(
        lambda: adapted(layers.Normalization(), floats(ROWS, 9)),
        lambda: layers.Discretization([-1.0, 0.0, 1.0]),
        lambda: layers.Discretization([-1.0, 0.0, 1.0], output_mode="count"),
        lambda: layers.Rescaling(2.0, 1.0),
    ),
    sorting=lambda x: [*ops.top_k(x, 2), ops.argsort(x), ops.cumsum(x, 1), ops.median(x, 1), ops.logsumexp(x, 1)],
)
on(
    SEQUENCE,
    convolutions_1d=each(
        lambda: layers.Conv1D(3, 3, padding="causal", dilation_rate=2),
        lambda: layers.Conv1DTranspose(3, 3, 2),
        lambda: layers.SeparableConv1D(3, 3, 2, "same"),
        lambda: layers.DepthwiseConv1D(3, dilation_rate=2),
    ),
    pooling_1d=each(
        layers.MaxPooling1D, lambda: layers.AveragePooling1D(3, 2, "same"), layers.GlobalMaxPooling1D,
        layers.UpSampling1D, layers.ZeroPadding1D, layers.Cropping1D, lambda: layers.Permute((2, 1)),
    ),
    recurrent=each(
        lambda: layers.SimpleRNN(3, go_backwards=True), lambda: layers.GRU(3, reset_after=False),
        lambda: layers.LSTM(3, unroll=True), lambda: layers.RNN([layers.LSTMCell(3), layers.GRUCell(2)]),
        lambda: layers.TimeDistributed(layers.Dense(2)),
    ),
    attention=lambda x: [
        layers.Attention(use_scale=True)([x, x], use_causal_mask=True),
        layers.AdditiveAttention()([x, x]),
        layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True),
        layers.GroupQueryAttention(3, 4, 2)(x, x),
        layers.EinsumDense("abc,cde->abde", (8, 2, 3), bias_axes="de")(x),
    ],
)  # fmt: skip
on(
    IMAGE,
    convolutions_2d=each(
        lambda: layers.Conv2D(3, 3, padding="same", dilation_rate=2),
        lambda: layers.Conv2DTranspose(3, 3, 2, "same"),
        lambda: layers.SeparableConv2D(3, 3, 2, depth_multiplier=2),
    ),
    grouped=lambda x: layers.Conv2D(4, 3, groups=2)(x),
    pooling_2d=each(
        layers.MaxPooling2D, lambda: layers.AveragePooling2D(3, 2, "same"), layers.GlobalAveragePooling2D,
        layers.ZeroPadding2D, lambda: layers.Cropping2D(1),
    ),
    normalization=each(
        layers.BatchNormalization, layers.LayerNormalization, lambda: layers.GroupNormalization(2),
        layers.UnitNormalization, layers.RMSNormalization, lambda: layers.SpectralNormalization(layers.Dense(2)),
    ),
    resizing=each(
        *[lambda m=m: layers.UpSampling2D(interpolation=m) for m in ("nearest", "bilinear", "bicubic", "lanczos3")],
        lambda: layers.Resizing(5, 11, crop_to_aspect_ratio=True),
        lambda: layers.Resizing(5, 11, pad_to_aspect_ratio=True),
        lambda: layers.CenterCrop(4, 6),
    ),
    patches=lambda x: ops.image.extract_patches(x, 2),
)  # fmt: skip
on(
    np.abs(floats((8, 8, 3))) / 4,
    augmentation=each(
        layers.RandomFlip, lambda: layers.RandomRotation(0.2), lambda: layers.RandomZoom(0.2),
        lambda: layers.RandomContrast(0.2), lambda: layers.RandomCrop(4, 4), layers.AutoContrast,
    ),
    colours=lambda x: [ops.image.hsv_to_rgb(x), ops.image.rgb_to_hsv(x), ops.image.rgb_to_grayscale(x)],
    affine=lambda x: ops.image.affine_transform(x, np.array([[1, 0.2, 1, -0.1, 0.9, 0, 0, 0]], np.float32)),
)  # fmt: skip
on(
    VOLUME,
    volumes=each(
        lambda: layers.Conv3D(3, 2), lambda: layers.Conv3DTranspose(3, 2, 2), layers.MaxPooling3D,
        lambda: layers.AveragePooling3D(2), layers.UpSampling3D, layers.ZeroPadding3D, layers.GlobalMaxPooling3D,
    ),
    convolutional_lstm=lambda x: layers.ConvLSTM2D(2, 2, padding="same")(x),
)  # fmt: skip
on(
    (400,),
    mel=lambda x: layers.MelSpectrogram(64, 32, num_mel_bins=8)(x),
    spectrogram=lambda x: layers.STFTSpectrogram("psd", 64)(x[..., None]),
)
on(
    np.array([[3, 1, 4, 0], [1, 5, 0, 0], [2, 2, 7, 1]]),
    masked=lambda x: layers.Bidirectional(layers.LSTM(3))(layers.Embedding(8, 4, mask_zero=True)(x)),
    categories=each(
        *[lambda m=m: layers.CategoryEncoding(8, m) for m in ("one_hot", "multi_hot", "count")],
        lambda: layers.Hashing(5),
        lambda: layers.Hashing(5, salt=[1, 2], mask_value=0),
    ),
    integer_lookup=each(
        lambda: layers.IntegerLookup(vocabulary=[1, 2, 4], num_oov_indices=2),
        lambda: layers.IntegerLookup(vocabulary=[1, 2, 4], output_mode="multi_hot"),
        lambda: layers.StringLookup(vocabulary=["a", "b"], invert=True),
    ),
    crossing=lambda x: layers.HashedCrossing(7)((x[:, :1], x[:, 1:2])),
)
on(
    np.array(WORDS, object)[:, None],
    string_lookup=each(lambda: layers.StringLookup(vocabulary=WORDS[:2], num_oov_indices=3), lambda: layers.Hashing(9)),
    text=each(
        lambda: adapted(layers.TextVectorization(output_sequence_length=5), WORDS),
        lambda: adapted(layers.TextVectorization(split="character"), WORDS),
        lambda: adapted(layers.TextVectorization(ngrams=2, output_mode="tf_idf"), WORDS),
        lambda: adapted(layers.TextVectorization(output_mode="multi_hot"), WORDS),
    ),
)
