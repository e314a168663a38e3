"""Seeded image files with the calls that decode them. Each generator yields `(op_name, contents, attrs)`."""

import io
import itertools
import struct
import zlib

import imagecodecs
import numpy as np
from PIL import Image

ADAM7_PASSES = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
PNG_BIT_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
#: The horizontal and vertical sampling factors of each component, as hexadecimal digits.
NAMED_SAMPLINGS = ["22", "121111", "411111", "221212", "222121", "22111122", "21111121"]
NONSTANDARD_SAMPLINGS = ["311111", "222111", "421111", "112222", "221211", "22111111", "141111"]


def choose(rng, *options):
    return options[rng.integers(len(options))]


def encode_with_pillow(pixels, file_format, mode=None, **options):
    image = Image.fromarray(pixels)
    image.convert(mode or image.mode).save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def generate_pixels(rng, channels=3, max_size=50):
    height, width = rng.integers(1, choose(rng, 8, max_size, max_size), 2)
    return rng.integers(0, 256, (height, width, channels), np.uint8)


def generate_jpeg(rng, progressive=None, max_size=50):
    mode, pixels = choose(rng, "RGB", "RGB", "RGB", "L", "CMYK"), generate_pixels(rng, max_size=max_size)
    options = {
        "quality": choose(rng, 30, 75, 95),
        "progressive": choose(rng, False, True) if progressive is None else progressive,
        "restart_marker_blocks": choose(rng, 0, 0, 3),
        "subsampling": choose(rng, 0, 1, 2) if mode == "RGB" else 0,
    }
    contents = encode_with_pillow(
        pixels, "JPEG", mode, keep_rgb=not options["subsampling"] and rng.random() < 0.3, **options
    )
    return contents.replace(b"Adobe", choose(rng, b"Adobe", b"Other")), pixels.shape[:2]


def generate_jpeg_with_sampling(rng, sampling):
    """Relabels the blocks of a grayscale file as interleaved components, since Pillow writes few samplings."""
    factors = [divmod(byte, 16) for byte in bytes.fromhex(sampling)]
    height, width = rng.integers(1, choose(rng, 8, 50, 50), 2).tolist()
    max_horizontal, max_vertical = np.max(factors, 0).tolist()
    block_count = -(-height // (8 * max_vertical)) * -(-width // (8 * max_horizontal)) * sum(h * v for h, v in factors)
    blocks = rng.integers(-50, 50, (block_count, 8, 8))
    pixels = (128 + blocks - blocks.mean((1, 2), keepdims=True)).round().astype(np.uint8).reshape(-1, 8)
    gray = encode_with_pillow(pixels, "JPEG", quality=90)
    frame_offset, scan_offset, count = gray.index(b"\xff\xc0"), gray.index(b"\xff\xda"), len(factors)
    frame = struct.pack(">2HB2HB", 0xFFC0, 8 + 3 * count, 8, height, width, count)
    frame += b"".join(bytes([index + 1, byte, 0]) for index, byte in enumerate(bytes.fromhex(sampling)))
    scan = struct.pack(">2HB", 0xFFDA, 6 + 2 * count, count) + b"".join(bytes([i + 1, 0]) for i in range(count))
    adobe = b"\xff\xee\0\x0eAdobe" + bytes(6) + bytes([choose(rng, 0, 2)]) if count == 4 else b""
    parts = gray[:frame_offset], adobe, frame, gray[frame_offset + 13 : scan_offset], scan, gray[scan_offset + 7 :]
    return b"".join(parts), (height, width)


def generate_jpeg_call(rng, contents, size, dct_methods=("", "INTEGER_FAST", "INTEGER_ACCURATE"), crop=True, **attrs):
    attrs |= {
        "channels": choose(rng, 0, 0, 1, 3),
        "ratio": choose(rng, 1, 1, 1, 2, 4, 8),
        "fancy_upscaling": choose(rng, True, True, False),
        "dct_method": choose(rng, *dct_methods),
    }
    if not crop or rng.random() < 0.4:
        return "DecodeJpeg", contents, attrs
    limits = -(-np.array(size) // attrs["ratio"])
    corner = rng.integers(0, limits) // (step := choose(rng, 1, 16)) * step
    window = [*corner.tolist(), *(1 + rng.integers(0, limits - corner)).tolist()]
    return "DecodeAndCropJpeg", contents, {**attrs, "crop_window": window}


def generate_jpeg_calls(rng):
    for _ in range(150):
        contents, size = generate_jpeg(rng)
        yield generate_jpeg_call(rng, contents, size)
        yield "ExtractJpegShape", contents, {}


def generate_jpeg_sampling_calls(rng):
    for sampling in NAMED_SAMPLINGS * 10:
        yield generate_jpeg_call(rng, *generate_jpeg_with_sampling(rng, sampling))
    for sampling in NONSTANDARD_SAMPLINGS * 10:
        contents, size = generate_jpeg_with_sampling(rng, sampling)
        yield generate_jpeg_call(rng, contents, size, dct_methods=[""])
        yield "DecodeJpeg", contents, {"dct_method": "INTEGER_ACCURATE", "ratio": choose(rng, 1, 2, 8)}


def generate_truncated_jpeg_calls(rng):
    for _ in range(80):
        contents, size = generate_jpeg(rng, progressive=False, max_size=120)
        length = choose(rng, len(contents) - rng.integers(1, 4), *rng.integers(len(contents) // 2, len(contents), 3))
        yield generate_jpeg_call(rng, contents[:length], size, crop=False, acceptable_fraction=choose(rng, 0.0, 0.6))
        # TensorFlow never returns from recovering some files that end with the first byte of a marker.
        yield generate_jpeg_call(rng, contents[:length].rstrip(b"\xff"), size, crop=False, try_recover_truncated=True)
        yield "DecodeAndCropJpeg", contents[:length], {"crop_window": [0, 0, 1 + size[0] // 3, size[1]]}


def build_png_chunk(name, data):
    return len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)


def encode_png(samples, bit_depth, color_type, chunks=(), interlaced=False):
    def pack_row(row):
        bits = np.unpackbits(row.astype(">u2").view(np.uint8)).reshape(-1, 16)
        return b"\0" + np.packbits(bits[:, 16 - bit_depth :]).tobytes()

    passes = [samples[y::dy, x::dx] for y, x, dy, dx in ADAM7_PASSES] if interlaced else [samples]
    data = zlib.compress(b"".join(pack_row(row.ravel()) for image in passes for row in image if row.size))
    header = struct.pack(">2I5B", *samples.shape[1::-1], bit_depth, color_type, 0, 0, interlaced)
    chunks = [(b"IHDR", header), *chunks, (b"IDAT", data[:5]), (b"IDAT", data[5:]), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(itertools.starmap(build_png_chunk, chunks))


def generate_png_calls(rng):
    layouts = [(color_type, depth) for color_type, depths in PNG_BIT_DEPTHS.items() for depth in depths]
    for (color_type, bit_depth), has_transparency in itertools.product(layouts, (False, True)):
        samples = rng.integers(0, 1 << bit_depth, (*rng.integers(1, 12, 2), {2: 3, 4: 2, 6: 4}.get(color_type, 1)))
        chunks = [(b"PLTE", rng.bytes(3 << bit_depth))] if color_type == 3 else []
        if has_transparency and color_type < 4:
            chunks.append((b"tRNS", rng.bytes(2) if color_type == 3 else samples[0, 0].astype(">u2").tobytes()))
        contents = encode_png(samples, bit_depth, color_type, chunks, interlaced=choose(rng, False, True))
        for channels, dtype in itertools.product(range(5), ("uint8", "uint16")):
            yield "DecodePng", contents, {"channels": channels, "dtype": dtype}
        yield "DecodeImage", contents, {"dtype": "float32"}
        yield "DecodePng", contents[: -rng.integers(1, 30)], {}


def generate_png_gamma_calls(rng):
    gammas = [(b"gAMA", gamma.to_bytes(4)) for gamma in (0, 20000, 45455, 46000, 95100, 100000, 104000, 220000)]
    srgb, text = (b"sRGB", b"\0"), (b"zTXt", b"key\0\0" + zlib.compress(bytes([97]) * (2 << 20)))
    variants = [*([gamma] for gamma in gammas), [srgb], [gammas[1], srgb], [srgb, gammas[1]], [srgb, gammas[3]], [text]]
    for chunks, bit_depth, color_type in itertools.product(variants, (8, 16), (2, 6)):
        samples = rng.integers(0, 1 << bit_depth, (20, 20, 3 + (color_type == 6)))
        samples[:5] = samples[:5, :, :1]
        significant_bits = [(b"sBIT", bytes([rng.integers(5, bit_depth)] * 4))] * (color_type == 6)
        contents = encode_png(samples, bit_depth, color_type, [*significant_bits, *chunks])
        for dtype in ("uint8", "uint16"):
            yield "DecodePng", contents, {"channels": 1, "dtype": dtype}
        yield "DecodePng", contents, {"channels": 3}


def encode_gif_frame(rng, size, offset, has_palette, index_count=16):
    """Each index is written as a literal code, with a clear code before the code size would grow."""
    indices = rng.integers(0, index_count, size[0] * size[1]).tolist()
    codes = bytes([*(code for index in indices for code in (128, index)), 129])
    blocks = b"".join(bytes([len(block := codes[i : i + 255])]) + block for i in range(0, len(codes), 255))
    control = b"!\xf9\4" + bytes([rng.integers(4) << 2 | rng.integers(2), 0, 0, rng.integers(16), 0])
    descriptor = struct.pack("<c4HB", b",", *offset, *size, 0x83 * has_palette | choose(rng, 0, 0x40))
    return choose(rng, control, control, b"") + descriptor + rng.bytes(48 * has_palette) + b"\7" + blocks + b"\0"


def generate_gif_calls(rng):
    for _ in range(40):
        size = rng.integers(2, 14, 2)
        frames = [
            encode_gif_frame(rng, size - offset, offset, choose(rng, False, True), choose(rng, *[16] * 9, 17))
            for offset in rng.integers(0, size * choose(rng, 0, 1, 1) // 2 + 1, (rng.integers(1, 5), 2))
        ]
        contents = b"GIF89a" + struct.pack("<2H3B", *size, 0x83, 1, 0) + rng.bytes(48) + b"".join(frames)
        yield "DecodeGif", contents + choose(rng, b";", b";", b"", b"\0;"), {}
        yield "DecodeImage", contents + b";", {"expand_animations": False}
        yield "DecodePng", contents + b";", {}
    frames = [Image.fromarray(rng.integers(0, 4, (40, 30, 3), np.uint8) * 60) for _ in range(3)]
    frames[0].save(file := io.BytesIO(), "GIF", save_all=True, append_images=frames[1:], disposal=2, transparency=1)
    yield "DecodeGif", file.getvalue(), {}


def generate_bmp_calls(rng):
    for bits_per_pixel, height, width in itertools.product((1, 8, 16, 24, 32), (3, -3), (1, 4, 5)):
        data = rng.bytes(3 * ((width * bits_per_pixel + 31) // 32 * 4))
        contents = (
            struct.pack("<2sI4x2I2i2H24x", b"BM", 54 + len(data), 54, 40, width, height, 1, bits_per_pixel) + data
        )
        for channels in (0, 1, 3, 4):
            yield "DecodeBmp", contents, {"channels": channels}
        yield "DecodeBmp", contents[:-1], {}


def generate_webp_calls(rng, lossless=True):
    # There is no opaque animation, for which TensorFlow writes past the end of its output.
    for channels, frame_count in [(3, 1), (3, 1), (4, 1), (4, 1), (4, 3), (4, 2)]:
        pixels = generate_pixels(rng, channels) | 1
        frames = [Image.fromarray(pixels ^ (2 * index)) for index in range(1, frame_count)]
        contents = encode_with_pillow(pixels, "WEBP", lossless=lossless, save_all=True, append_images=frames)
        yield "DecodeWebP", contents, {}
        yield "DecodeWebP", contents, {"channels": 1 if frame_count > 1 else 7 - channels}
        yield "DecodeWebP", contents[:-20], {}
        yield "DecodeImage", contents, {"expand_animations": False}


def generate_jxl_calls(rng):
    for channels, container in itertools.product((1, 2, 3, 4), (False, True)):
        pixels = generate_pixels(rng, channels)
        contents = imagecodecs.jpegxl_encode(pixels, lossless=True, usecontainer=container, planar=False)
        for requested in (0, 1, 3, 4):
            yield "DecodeJxl", contents, {"channels": requested}
        yield "DecodeJxl", contents[: len(contents) // 2], {}
    for bit_depth, shape in itertools.product((4, 8, 10, 16), [(16, 24, 3), (2, 9, 7, 3)]):
        pixels = rng.integers(0, 1 << bit_depth, shape, np.uint8 if bit_depth <= 8 else np.uint16)
        yield "DecodeJxl", imagecodecs.jpegxl_encode(pixels, lossless=True, bitspersample=bit_depth), {}
    yield "DecodeJxl", imagecodecs.jpegxl_encode(rng.random((9, 11, 3), np.float32), lossless=True), {}


def generate_mixed_calls(rng):
    pixels = rng.integers(0, 4, (9, 7, 3), np.uint8) * 70
    files = [encode_with_pillow(pixels, name) for name in ("JPEG", "PNG", "GIF", "BMP")]
    newer_files = [encode_with_pillow(pixels, "WEBP", lossless=True), imagecodecs.jpegxl_encode(pixels, lossless=True)]
    for contents in [*files, *newer_files, b"", b"P6 1 1 255 abc"]:
        for name in ("Jpeg", "Png", "Gif", "Bmp", "WebP", "Jxl"):
            yield f"Decode{name}", contents, {}
        if contents not in newer_files:  # For those TensorFlow ignores the window.
            yield "DecodeAndCropJpeg", contents, {"crop_window": [0, 0, 2, 2]}
        yield "ExtractJpegShape", contents, {}
        yield "DecodePng", contents, {"dtype": "uint16"}
        for options in itertools.product(range(5), ("uint8", "uint16", "float32"), (False, True)):
            yield "DecodeImage", contents, dict(zip(("channels", "dtype", "expand_animations"), options, strict=True))
    for attrs in ({"ratio": 3}, {"dct_method": "FLOAT"}, {"channels": 4}):
        yield "DecodeJpeg", files[0], attrs
    for window in ([0, 0, 0, 1], [-1, 0, 1, 1], [0, 1, 9, 7], [0, 0, 1]):
        yield "DecodeAndCropJpeg", files[0], {"crop_window": window}


def generate_lossy_calls(rng):
    """These files depend on the versions of their encoders, so only the parity tests use them."""
    pixels = rng.integers(0, 256, (40, 30, 3), np.uint8)
    yield "DecodeJxl", imagecodecs.jpegxl_encode(pixels, distance=2.0, lossless=False), {}
    yield "DecodeJxl", imagecodecs.jpegxl_encode_jpeg(encode_with_pillow(pixels, "JPEG")), {}
    yield from generate_webp_calls(rng, lossless=False)


GENERATORS = {
    "jpeg": generate_jpeg_calls,
    "jpeg_sampling": generate_jpeg_sampling_calls,
    "truncated_jpeg": generate_truncated_jpeg_calls,
    "png": generate_png_calls,
    "png_gamma": generate_png_gamma_calls,
    "gif": generate_gif_calls,
    "bmp": generate_bmp_calls,
    "webp": generate_webp_calls,
    "jxl": generate_jxl_calls,
    "mixed": generate_mixed_calls,
}


def run_call(tf, op_name, contents, attrs):
    """Returns the op's result, or None if it rejects the call."""
    try:
        return getattr(tf.raw_ops, op_name)(contents=contents, **attrs).numpy()
    except tf.errors.InvalidArgumentError:
        return None


def compute_checksum(tf, corpus_name):
    """Returns one CRC-32 of the dtypes, shapes and pixels of all results, and of which calls are rejected."""
    checksum = 0
    for call in GENERATORS[corpus_name](np.random.default_rng(0)):
        result = run_call(tf, *call)
        encoded = b"rejected" if result is None else f"{result.dtype}{result.shape}".encode() + result.tobytes()
        checksum = zlib.crc32(encoded, checksum)
    return checksum
