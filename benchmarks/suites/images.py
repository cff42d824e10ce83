"""Image compression and inpainting, on pictures to which the codec's tables were not fitted."""

import io
import math
from functools import partial

import numpy as np
from PIL import Image, ImageDraw, features

import gpuml
from benchmarks.harness import Benchmark, Contender, Goal, Unavailable, figure
from benchmarks.processes import memory_rise
from gpuml.files.image import OVERHEAD_BYTES

_PSNRS = (30, 35, 40, 45)
_TIMED_KINDS = ("80% lost", "scratches", "holes")
_QUALITIES = {"WebP": (0, 10, 30, 60, 80, 90, 95, 100), "AVIF": (5, 25, 45, 62, 77, 88, 96)}


def _samples(context):
    if not context.has("skimage"):
        raise Unavailable("scikit-image is not installed")
    from skimage import data

    return data


def _photographs(context):
    data = _samples(context)
    colour = [data.chelsea(), data.coffee(), data.stereo_motorcycle()[0], data.rocket()]
    grey = [data.gravel(), data.moon(), data.text(), _grey(data.coffee())]
    return {"colour": colour[: context.size(4)], "grey": grey[: context.size(4)]}


def _grey(image):
    return np.asarray(Image.fromarray(image).convert("L"))


def _psnr(image, restored, peak=255):
    return 10 * math.log10(peak**2 / np.mean((image.astype(float) - restored) ** 2))


def _file_bytes(image, psnr):
    return gpuml.compress_image(image, psnr=psnr).nbytes + OVERHEAD_BYTES


def _peer_file(image, name, quality):
    """WebP at its greatest effort, and AVIF at its default one but tuned for PSNR in RGB."""
    options = {"method": 6}
    if name == "AVIF":
        subsampling = "4:4:4" if image.ndim == 3 else "4:0:0"
        options = {"subsampling": subsampling, "advanced": {"tune": "psnr"}}
    Image.fromarray(image).save(stream := io.BytesIO(), name, quality=quality, **options)
    return stream.getvalue()


def _decoded(content, like):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB" if like.ndim == 3 else "L"))


def _size_ratios(image, name, own_bytes):
    """At each PSNR that the peer's range of qualities spans, between the two nearest of those."""
    files = [_peer_file(image, name, quality) for quality in _QUALITIES[name]]
    psnrs, sizes = np.array(sorted((_psnr(image, _decoded(f, image)), len(f)) for f in files)).T
    peer_bytes = np.exp(np.interp(_PSNRS, psnrs, np.log(sizes), np.nan, np.nan))
    return own_bytes / peer_bytes


def _geometric_mean(ratios):
    return float(np.exp(np.nanmean(np.log(ratios))))


def _sizes(context):
    for kind, images in _photographs(context).items():
        own = [np.array([_file_bytes(image, psnr) for psnr in _PSNRS]) for image in images]
        for name in filter(lambda name: features.check(name.lower()), _QUALITIES):
            ratios = [_size_ratios(image, name, n) for image, n in zip(images, own, strict=True)]
            yield f"Image size beside {name}, {kind}", figure(_geometric_mean(ratios), peer=name)


def _deep_sizes(context):
    if not (context.has("imagecodecs") and context.has("matplotlib")):
        raise Unavailable("imagecodecs or Matplotlib is not installed")
    from imagecodecs import jpeg2k_decode, jpeg2k_encode
    from matplotlib.cbook import get_sample_data

    def halved(image):
        return np.dstack(
            [Image.fromarray(c).reduce(2) for c in np.float32(image).transpose(2, 0, 1)]
        )

    data = _samples(context)
    terrain = get_sample_data("jacksboro_fault_dem.npz")["elevation"]
    pictures = terrain, halved(data.coffee()), halved(data.stereo_motorcycle()[0])[:, :, 1]
    ratios = {"16-bit": [], "float": []}
    for picture in pictures[: context.size(3)]:
        shares = np.float32((picture - picture.min()) / np.ptp(picture))
        levels = np.rint(65535 * shares).astype(np.uint16)
        for aim in (40, 50, 60, 70):
            content = jpeg2k_encode(levels, aim, codecformat="j2k", reversible=False, mct=True)
            restored = jpeg2k_decode(content)
            own = _file_bytes(levels, _psnr(levels, restored, 65535))
            ratios["16-bit"].append(own / len(content))
            ratios["float"].append(
                _file_bytes(shares, _psnr(shares, restored / 65535, 1)) / len(content)
            )
    for kind, own in ratios.items():
        yield f"Image size beside JPEG 2000, {kind}", figure(_geometric_mean(own), peer="JPEG 2000")


def _codec_times(context):
    image = _samples(context).immunohistochemistry()
    name = "AVIF" if features.check("avif") else "WebP"
    content = _peer_file(image, name, 77)
    psnr = _psnr(image, _decoded(content, image))
    encode = partial(gpuml.compress_image, image, psnr=psnr)
    peer = Contender(name, partial(_peer_file, image, name, 77))
    yield "Image encoding", context.race(Contender("gpuml", encode), [peer])
    peer = Contender(name, partial(_decoded, content, image))
    yield "Image decoding", context.race(Contender("gpuml", encode().reconstruct), [peer])


def _large(context):
    _samples(context)
    setup = f"""
from skimage.data import coffee
gpuml.compress_image(coffee(), psnr=35).reconstruct()
image = np.tile(coffee(), ({context.size(15)}, {context.size(14)}, 1))"""
    work = "gpuml.compress_image(image, psnr=35).reconstruct()"
    yield (
        "Image compression, 50 megapixels",
        figure(memory_rise(setup, work, "-image.nbytes") / 1e9),
    )


def masks(height, width):
    random = np.random.default_rng(1)
    found = {f"{n}% lost": random.random((height, width)) < n / 100 for n in (20, 50, 80)}
    layers = {name: Image.new("1", (width, height)) for name in ("scratches", "captions", "holes")}
    scratches, captions, holes = map(ImageDraw.Draw, layers.values())
    for _ in range(height * width // 5000):
        start, angle = random.random(2) * (width, height), random.uniform(0, 2 * np.pi)
        end = start + 120 * np.array([np.cos(angle), np.sin(angle)])
        scratches.line([*start, *end], 1, int(random.integers(1, 6)))
    for y in range(10, height, 45):
        captions.text((5, y), "The quick brown fox jumps over it " * 2, 1, font_size=28)
    for corner in np.mgrid[8 : width - 40 : 60, 8 : height - 40 : 60].reshape(2, -1).T:
        start = corner + random.integers(20, size=2)
        holes.rectangle([*start, *start + random.integers(9, 30)], 1)
    return found | {name: np.asarray(layer) != 0 for name, layer in layers.items()}


def _inpainters(context, image, mask):
    from skimage.restoration import inpaint_biharmonic

    damaged, axis = image.copy(), -1 if image.ndim == 3 else None
    damaged[mask] = 0
    calls = {
        "gpuml": partial(gpuml.inpaint_image, damaged, mask),
        "biharmonic": lambda: np.rint(255 * inpaint_biharmonic(damaged, mask, channel_axis=axis)),
    }
    if context.has("cv2"):
        import cv2

        for name, method in (("Telea", cv2.INPAINT_TELEA), ("Navier-Stokes", cv2.INPAINT_NS)):
            calls[f"cv2 {name}"] = partial(cv2.inpaint, damaged, np.uint8(mask), 3, method)
    return [Contender(name, call, partial(_psnr, image)) for name, call in calls.items()]


def _inpainting_quality(context):
    scores = {}
    for image in (image for own in _photographs(context).values() for image in own):
        top, left = (max((length - 224) // 2, 0) for length in image.shape[:2])
        middle = image[top : top + 224, left : left + 224]
        for kind, mask in masks(*middle.shape[:2]).items():
            own, *peers = (c.quality(c.call()) for c in _inpainters(context, middle, mask))
            scores.setdefault(kind, []).append((own, max(peers)))
    peer = "the best of biharmonic and cv2"
    for kind, pairs in scores.items():
        own, best = np.mean(pairs, axis=0).tolist()
        yield (
            f"Inpainting error, {kind}",
            figure(best - own, peer=peer, quality=own, peer_quality=best),
        )
    worst = max(best - own for pairs in scores.values() for own, best in pairs)
    yield "Inpainting error, worst case", figure(worst, peer=peer)


def _inpainting_times(context):
    side = context.size(512, 128)
    image = _samples(context).immunohistochemistry()[:side, :side]
    for kind in _TIMED_KINDS:
        ours, *peers = _inpainters(context, image, masks(side, side)[kind])
        yield f"Inpainting time, {kind}", context.race(ours, peers, tolerance=math.inf)


_SIZE = (
    "The file's size over {}'s at 30, 35, 40 and 45 dB in RGB, wherever that reaches them: the "
    "geometric mean over four of scikit-image's photographs. {}"
)
_PEER_SETTINGS = {
    "WebP": "It has `method=6`. Its colour is always at half the resolution, which PSNR punishes.",
    "AVIF": "It has full chroma, `tune=psnr` and its default speed. Slower ones pack better.",
}
_DEEP = (
    "The same at 40 to 70 dB, for a map of heights and two photographs averaged to half their "
    "size. OpenJPEG has its irreversible wavelet, and gets floats as 16-bit levels."
)
_ERROR = (
    "The best peer's PSNR less gpuml's, as a mean over the middle 224 x 224 of eight photographs. "
    "The peers are scikit-image's biharmonic method and both of `cv2.inpaint`."
)
_TIME = "512 x 512 in colour, beside the fastest peer, whatever its quality."
_KINDS = ("20% lost", "50% lost", "80% lost", "scratches", "captions", "holes")
BENCHMARKS = [
    Benchmark(
        "cpu",
        {
            f"Image size beside {name}, {kind}": Goal(_SIZE.format(name, how), limit=1, unit="x")
            for kind in ("colour", "grey")
            for name, how in _PEER_SETTINGS.items()
        },
        _sizes,
    ),
    Benchmark(
        "cpu",
        {
            f"Image size beside JPEG 2000, {kind}": Goal(_DEEP, limit=1, unit="x")
            for kind in ("16-bit", "float")
        },
        _deep_sizes,
    ),
    Benchmark(
        "cpu",
        {
            "Image encoding": Goal("512 x 512 in colour, at the peer's PSNR.", limit=0.5),
            "Image decoding": Goal("The same picture.", limit=0.1),
        },
        _codec_times,
    ),
    Benchmark(
        "cpu",
        {
            "Image compression, 50 megapixels": Goal(
                "The peak memory to encode and decode in colour, with the picture itself.",
                limit=2,
                unit="GB",
            )
        },
        _large,
    ),
    Benchmark(
        "cpu",
        {f"Inpainting error, {kind}": Goal(_ERROR, limit=-1, unit="dB") for kind in _KINDS}
        | {
            "Inpainting error, worst case": Goal(
                "Of all those pictures and masks.", limit=0.2, unit="dB"
            )
        },
        _inpainting_quality,
    ),
    Benchmark(
        "cpu",
        {f"Inpainting time, {kind}": Goal(_TIME, limit=3) for kind in _TIMED_KINDS},
        _inpainting_times,
    ),
]
