"""Calls of `tf.image`, and of the stateless random functions."""

import io

import imagecodecs
import numpy as np
from PIL import Image

from .drawing import FLOATS, INDICES, WIDE, Call, DTypeName
from .harness import case


def images(d, dtypes=("float32", "float64", "uint8", "int32"), channels=None):
    return d.array(dtypes, (d.pick(2, 1), d.int(1, 9), d.int(1, 9), channels or d.pick(3, 1)))


def size(d):
    return [d.int(1, 13), d.int(1, 13)]


def corners(d):
    return d.pick({}, {"align_corners": True}, {"half_pixel_centers": True})


def _resize(method):
    def draw(d):
        x, wanted = images(d), size(d)
        wanted = d.pick(wanted, np.array(wanted, np.int32))
        return Call(d.pick(x, x[0]), wanted, method, preserve_aspect_ratio=d.rarely(), antialias=d.flag())

    return draw


case("image.resize", needs_rank=True)(_resize("bilinear"))
for _method in ("nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"):
    case(f"image.resize:{_method}", needs_rank=True)(_resize(_method))

case("ResizeBilinear ResizeBicubic ResizeNearestNeighbor", "raw_ops.")(
    lambda d: Call(images=images(d), size=size(d), **corners(d))
)
case("raw_ops.ResizeArea")(lambda d: Call(images=images(d), size=size(d)))
case("raw_ops.ResizeNearestNeighborGrad")(lambda d: Call(grads=images(d, WIDE), size=size(d), **corners(d)))


def _gradient_and_image(d):
    x = images(d, "float32")
    return {"grads": d.array("float32", (len(x), *size(d), x.shape[3])), "original_image": x}


case("ResizeBilinearGrad ResizeBicubicGrad", "raw_ops.")(lambda d: Call(**_gradient_and_image(d), **corners(d)))


def _sampling(d):
    kernel = d.pick("lanczos1", "lanczos3", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic")
    scale, translation = d.rng.uniform(0.3, 2, 2).astype("float32"), d.array("float32", (2,))
    return {"scale": scale.tolist(), "translation": translation.tolist(), "kernel_type": kernel, "antialias": d.flag()}


case("raw_ops.ScaleAndTranslate")(lambda d: Call(images=images(d), size=size(d), **_sampling(d)))
case("raw_ops.ScaleAndTranslateGrad")(lambda d: Call(**_gradient_and_image(d), **_sampling(d)))


def boxes(d, *shape):
    return d.rng.uniform(-0.2, 1.2, (*shape, 4)).astype("float32")


def _crops(d):
    x, count = images(d), d.pick(3, 1, 0)
    return x, boxes(d, count), d.indices((count,), len(x), "int32", wrong=False), [d.int(1, 4), d.int(1, 4)]


case("image.crop_and_resize")(lambda d: Call(*_crops(d), d.pick("bilinear", "nearest"), d.pick(0.0, -3.0)))


@case("raw_ops.CropAndResizeGradImage")
def _crop_grad_image(d):
    x, where, which, extent = _crops(d)
    g, method = d.array("float32", (len(where), *extent, x.shape[3])), d.pick("bilinear", "nearest")
    return Call(grads=g, boxes=where, box_ind=which, image_size=list(x.shape), T=DTypeName("float32"), method=method)


@case("raw_ops.CropAndResizeGradBoxes")
def _crop_grad_boxes(d):
    x, where, which, extent = _crops(d)
    return Call(grads=d.array("float32", (len(where), *extent, x.shape[3])), image=x, boxes=where, box_ind=which)


@case("raw_ops.ImageProjectiveTransformV3")
def _transform(d):
    x = images(d, "float32")
    transforms = d.array("float32", (d.pick(1, len(x)), 8)) * np.array([1, 1, 4, 1, 1, 4, 0.01, 0.01], "float32")
    modes = {
        "interpolation": d.pick("BILINEAR", "NEAREST"),
        "fill_mode": d.pick("CONSTANT", "REFLECT", "WRAP", "NEAREST"),
    }
    return Call(images=x, transforms=transforms, output_shape=size(d), fill_value=0.5, **modes)


def _detections(d):
    count = d.pick(20, 0, 1, 200)
    return boxes(d, count), d.array("float32", (count,)).round(1), d.pick(10, 0, 500)


case("image.non_max_suppression")(lambda d: Call(*_detections(d), d.pick(0.5, 0.0, 0.1, 1.0), d.pick(-np.inf, 0.0)))


@case("image.non_max_suppression_with_scores")
def _soft(d):
    return Call(boxes(d, 20), d.rng.random(20, "float32"), 10, 0.3, d.pick(0.0, 0.2), d.pick(0.5, 0.0))


@case("image.non_max_suppression_overlaps")
def _overlaps(d):
    return Call(d.rng.random((9, 9), "float32"), d.array("float32", (9,)), 5, 0.7)


@case("raw_ops.NonMaxSuppressionV4")
def _padded(d):
    where, scores, limit = _detections(d)
    options = {"iou_threshold": 0.3, "score_threshold": 0.0, "pad_to_max_output_size": d.flag()}
    return Call(boxes=where, scores=scores, max_output_size=limit, **options)


@case("image.combined_non_max_suppression", view=lambda tf, y: list(y))
def _combined(d):
    where, scores = boxes(d, 2, 9, d.pick(1, 3)), d.rng.random((2, 9, 3), "float32")
    return Call(where, scores, d.pick(2, 5), d.pick(4, 20), 0.3, 0.2, d.flag(), d.flag())


@case("flip_left_right flip_up_down per_image_standardization", "image.")
def _whole(d):
    x = images(d)
    return Call(d.pick(x, x[0]))


case("image.central_crop", needs_rank=True)(lambda d: Call(images(d), d.pick(0.5, 0.8, 1.0, 0.33)))
case("image.rgb_to_grayscale")(lambda d: Call(images(d, ["float32", "uint8"], 3)))
case("image.grayscale_to_rgb")(lambda d: Call(images(d, channels=1)))


@case("image.convert_image_dtype")
def _convert(d):
    dtypes = ["float32", "float64", "uint8", "int16", "uint16"]
    source = np.dtype(d.dtype(dtypes))
    x = d.rng.random(5) * (1 if source.kind == "f" else np.iinfo(source).max)
    return Call(x.astype(source), d.dtype(dtypes), d.flag())


def seed(d):
    return d.array(INDICES, (2,), special=True)


def shape(d):
    return list(d.pick(d.shape(), (700,)))


@case("random.stateless_uniform")
def _uniform(d):
    bounds = d.pick((), (-2, 3), (0, 7))
    return Call(shape(d), seed(d), *bounds, dtype=d.dtype(FLOATS + INDICES), alg=d.pick("auto_select", "philox"))


@case("random.stateless_uniform:bits")
def _bits(d):
    return Call(shape(d), seed(d), None, None, d.dtype([*INDICES, "uint32", "uint64"]))


@case("stateless_normal stateless_truncated_normal", "random.")
def _normal(d):
    return Call(shape(d), seed(d), *d.pick((), (1.0, 2.0)), dtype=d.dtype(FLOATS))


@case("StatelessRandomUniform StatelessRandomNormal StatelessTruncatedNormal", "raw_ops.")
def _from_seed(d):
    return Call(shape=np.array(shape(d), np.int32), seed=seed(d), dtype=d.dtype(WIDE))


@case("raw_ops.StatelessRandomUniformFullIntV2")
def _near_overflow(d):
    key, counter = d.array("uint64", (1,), special=True), np.array([2**64 - d.int(1, 9), d.int(0, 1)], np.uint64)
    return Call(shape=[40], key=key, counter=counter, alg=1, dtype=DTypeName("uint32"))


@case("random.stateless_categorical")
def _categorical(d):
    logits = d.array(WIDE, (d.int(1, 3), 4))
    logits[0, 1] = d.pick(0, -np.inf)
    return Call(logits, d.int(0, 9), seed(d), d.dtype(INDICES))


case("random.split")(lambda d: Call(seed(d), d.int(1, 3)))
case("random.fold_in")(lambda d: Call(seed(d), d.array(INDICES, ())))


def colours(d):
    return d.rng.random((d.int(1, 3), 4, 3), "float32").round(d.pick(1, 5))


case("RGBToHSV HSVToRGB", "raw_ops.")(lambda d: Call(images=colours(d)))
case("raw_ops.AdjustHue")(lambda d: Call(images=colours(d) - d.pick(0, 1), delta=d.pick(0.1, -0.7, 1.0)))
case("raw_ops.AdjustSaturation")(lambda d: Call(images=colours(d), scale=d.pick(0.5, 0.0, 3.0)))
case("raw_ops.AdjustContrastv2")(lambda d: Call(images=colours(d), contrast_factor=d.pick(0.5, 3.0)))


def _encoded(d, kind, *modes):
    """An image file, which now and then is cut short."""
    buffer = io.BytesIO()
    image = Image.fromarray(d.rng.integers(0, 256, (3, 4, 4), np.uint8)).resize((19, 13), Image.Resampling.BICUBIC)
    image.convert(d.pick(*modes)).save(buffer, kind)
    return np.array(buffer.getvalue()[: 30 if d.rarely() else None], object)


@case("raw_ops.DecodeJpeg")
def _jpeg(d):
    return Call(contents=_encoded(d, "JPEG", "RGB", "L"), channels=d.pick(0, 1, 3), dct_method="INTEGER_ACCURATE")


@case("raw_ops.DecodeAndCropJpeg")
def _cropped_jpeg(d):
    window = [d.int(0, 5), d.int(0, 5), d.int(1, 9), d.int(1, 15)]
    return Call(contents=_encoded(d, "JPEG", "RGB", "L"), crop_window=window)


def _pixels(d, *channels):
    return np.broadcast_to(d.rng.integers(0, 256, (9, 1, count := d.pick(*channels)), np.uint8), (9, 11, count)).copy()


def _decoded(tf, contents):
    return tf.raw_ops.DecodeJpeg(contents=contents, dct_method="INTEGER_ACCURATE")


case("raw_ops.ExtractJpegShape")(lambda d: Call(contents=_encoded(d, "JPEG", "RGB", "L")))
case("raw_ops.EncodePng", view=_decoded)(lambda d: Call(image=_pixels(d, 1, 2, 3, 4), compression=d.pick(-1, 9)))
case("raw_ops.EncodeJpeg", view=_decoded)(
    lambda d: Call(image=_pixels(d, 1, 3), quality=d.pick(95, 30), chroma_downsampling=d.flag())
)
case("raw_ops.EncodeJpegVariableQuality", view=_decoded)(lambda d: Call(images=_pixels(d, 1, 3), quality=d.int(9, 99)))
case("raw_ops.DecodePng")(
    lambda d: Call(contents=_encoded(d, "PNG", "RGB", "L", "RGBA", "P"), channels=d.pick(0, 3, 4))
)
case("raw_ops.DecodeBmp")(lambda d: Call(contents=_encoded(d, "BMP", "RGB"), channels=d.pick(0, 3)))
case("raw_ops.DecodeWebP")(lambda d: Call(contents=_encoded(d, "WEBP", "RGB", "RGBA")))
case("raw_ops.DecodeJxl")(lambda d: Call(contents=np.array(imagecodecs.jpegxl_encode(_pixels(d, 3)), object)))
case("raw_ops.DecodeGif")(lambda d: Call(contents=_encoded(d, "GIF", "RGB")))


@case("raw_ops.DecodeImage")
def _any_image(d):
    contents, dtype = _encoded(d, d.pick("PNG", "GIF", "BMP"), "RGB"), d.dtype(["uint8", "float32"])
    return Call(contents=contents, channels=3, dtype=dtype, expand_animations=d.flag())


def _padded_convolution(d):
    # TensorFlow's kernels give every image of a batch the result of the first.
    x, kernel = d.array("float32", (1, 4, 5, 2)), d.array("float32", (2, 3, 2, 3))
    margins = [[0, 0], [d.int(0, 2), 1], [2, d.int(0, 2)], [0, 0]]
    options = {"mode": d.pick("REFLECT", "SYMMETRIC"), "strides": [1, d.int(1, 2), 2, 1], "padding": "VALID"}
    return {"input": x, "paddings": margins, "filter": kernel, **options}


case("raw_ops.FusedPadConv2D")(lambda d: Call(**_padded_convolution(d)))
case("raw_ops.FusedResizeAndPadConv2D")(
    lambda d: Call(**_padded_convolution(d), size=[7, d.int(3, 9)], resize_align_corners=d.flag())
)
