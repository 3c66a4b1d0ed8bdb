"""Image operations against NumPy, byte for byte; and against Pillow, SciPy and OpenCV."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageFilter

import conftest
from arrays import Refused, session

F = np.float32
PILLOW = dict(enumerate(["NEAREST", "BOX", "BILINEAR", "HAMMING", "BICUBIC", "LANCZOS"], 1))


@pytest.fixture(scope="module", params=["ref", "cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request):
    with session(conftest.gpus()[0] if request.param == "gpu" else request.param) as call:
        yield call


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, dtype=np.uint8)


def uniform(least, most, *shape):
    return np.random.default_rng(shape).uniform(least, most, shape).astype(F)


def assert_same(got, want):
    assert_array_equal(got, want, strict=True)


def levels_apart(got, want):
    assert got.shape == want.shape
    return np.abs(got.astype(int) - want).max()


# The references, in the order of operations that docs/images.md gives.


def two_tap_axis(x, axis, size):
    length = x.shape[axis]
    source = np.clip((np.arange(size) + 0.5) * (length / size) - 0.5, 0, length - 1)
    first = np.floor(source).astype(int)
    weights = np.array([1 - (source - first), source - first])
    bits = 14 if np.floor(weights * 2**15 + 0.5).max() == 2**15 else 15
    weights = np.floor(weights * 2**bits + 0.5).astype(int)
    x = np.moveaxis(x, axis, -1)
    total = x[..., first] * weights[0] + x[..., np.minimum(first + 1, length - 1)] * weights[1]
    return np.moveaxis(np.minimum(255, (total + 2 ** (bits - 1)) >> bits), -1, axis)


def resized(x, width, height, region):
    left, top, right, bottom = region
    canvas = np.zeros((len(x), height, width, x.shape[3]), np.uint8)
    canvas[:, top:bottom, left:right] = two_tap_axis(
        two_tap_axis(x, 1, bottom - top), 2, right - left
    )
    return canvas


@np.errstate(invalid="ignore", over="ignore")
def sampled(image, matrix, width, height, clamps, in_turn=False):
    """Bilinear samples in f32, and where the coordinates are good."""
    y, x = np.mgrid[:height, :width].astype(F)
    sx, sy = ((a * x + b * y) + t for a, b, t in matrix)
    good = (np.abs(sx) < F(1e12)) & (np.abs(sy) < F(1e12))
    sx, sy = np.where(good, sx, 0), np.where(good, sy, 0)
    fx, fy = (sx - np.floor(sx))[..., None], (sy - np.floor(sy))[..., None]
    total = F(0)
    for dy, wy in enumerate([1 - fy, fy]):
        for dx, wx in enumerate([1 - fx, fx]):
            row, column = np.floor(sy).astype(int) + dy, np.floor(sx).astype(int) + dx
            near = np.clip(row, 0, image.shape[0] - 1), np.clip(column, 0, image.shape[1] - 1)
            v = image[near].astype(F)
            if not clamps:
                v[(near[0] != row) | (near[1] != column)] = 0
            total = total + ((v * wx) * wy if in_turn else v * (wx * wy))
    assert total.dtype == F
    return total, good[..., None]


def warped(image, matrix, width, height, replicates):
    v, good = sampled(image, matrix, width, height, replicates, in_turn=not replicates)
    return np.where(good, np.floor(v + F(0.5)) if replicates else np.rint(v), 0).astype(np.uint8)


def composited(frame, crop, mask, matrix, region, blend):
    height, width = frame.shape[:2]
    o = frame.astype(F)
    c, good = sampled(crop, matrix, width, height, clamps=True)
    a = np.clip(sampled(mask, matrix, width, height, clamps=False)[0], 0, 1)
    if blend is not None:
        c = np.floor(c + F(0.5))
    t = np.floor(np.clip(o * (1 - a) + c * a, 0, 255))
    if blend is not None:
        t = np.rint(o * (1 - F(blend)) + t * F(blend))
    left, top, right, bottom = region
    out = frame.copy()
    out[top:bottom, left:right] = np.where(good, t, o)[top:bottom, left:right]
    return out


@pytest.mark.parametrize("shape, p", [((2, 3, 28, 42), 14), ((1, 5, 6, 9), 3), ((1, 1, 4, 4), 4)])
def test_patchify_keeps_every_bit(run, shape, p):
    x = uniform(-1, 1, *shape)
    x.flat[:4] = [-0.0, np.inf, 1e-42, np.nan]
    n, c, h, w = shape
    want = [
        x[:, :, i : i + p, j : j + p].reshape(n, -1) for i in range(0, h, p) for j in range(0, w, p)
    ]
    assert_same(run("patchify", x, factor=p).view(np.int32), np.stack(want, 1).view(np.int32))


@pytest.mark.parametrize("shape", [(2, 32, 48, 3), (1, 7, 9, 3), (1, 1, 1, 3), (1, 5, 6, 4)])
def test_normalize(run, shape):
    x, mean, deviation = noise(*shape), (0.485, 0.456, 0.406, -1), (0.229, 0.224, 0.225, 3)
    want = (x.astype(F) / 255 - F(mean[: shape[3]])) / F(deviation[: shape[3]])
    assert_same(run("normalize", x, mean=mean, deviation=deviation), want.transpose(0, 3, 1, 2))
    assert_same(run("normalize", x, mean=mean, deviation=deviation, interleaved=1), want)


@pytest.mark.parametrize(
    "shape, width, height, region",
    [
        ((2, 97, 131, 3), 64, 48, None),
        ((1, 97, 131, 3), 301, 200, None),
        ((1, 96, 128, 3), 64, 96, None),
        ((1, 1, 1, 3), 5, 4, None),
        ((1, 40, 50, 3), 1, 1, None),
        ((1, 40, 50, 3), 50, 40, None),
        ((2, 61, 47, 3), 80, 90, (7, 11, 70, 38)),
        ((1, 9, 9, 1), 12, 12, (3, 0, 12, 9)),
    ],
)
def test_resize(run, shape, width, height, region):
    x = noise(*shape)
    got = run("resize", x, width=width, height=height, region=region or (0, 0, 0, 0))
    assert_same(got, resized(x, width, height, region or (0, 0, width, height)))


@pytest.mark.parametrize(
    "shape, centred, region",
    [
        ((1, 90, 161, 3), 0, (0, 0, 64, 35)),
        ((1, 90, 161, 3), 1, (0, 6, 64, 41)),
        ((2, 31, 10, 3), 1, (24, 0, 39, 48)),
    ],
)
def test_letterbox(run, shape, centred, region):
    x = noise(*shape)
    assert_same(
        run("letterbox", x, width=64, height=48, centred=centred), resized(x, 64, 48, region)
    )


MAPS = F(
    [
        [[0.83, 0.21, -2.3], [-0.19, 0.77, 11.6]],
        [[0.5, 0, -1], [0, 0.5, -1]],
        [[-1.7, 0.1, 90], [0.3, -2.1, 70]],
        [[1, 0, 0], [0, 1, 0]],
        [[1 / 3, 0, 1 / 6], [0, 0.1, 0.05]],
        [[1e11, 0, 0], [0, 1, 0]],
        [[1, 0, -5e9], [0, 1, 3e9]],
        [[1, 0, 0], [0, np.nan, 0]],
        [[np.inf, 0, 0], [0, 1, 0]],
    ]
)


@pytest.mark.parametrize("replicates", [0, 1])
@pytest.mark.parametrize("width, height", [(160, 120), (57, 33)])
def test_affine(run, replicates, width, height):
    x = noise(1, 101, 143, 3)
    got = run("affine", x, MAPS, width=width, height=height, sampling=replicates)
    assert_same(got, np.stack([warped(x[0], m, width, height, replicates) for m in MAPS]))


@pytest.mark.parametrize("replicates", [0, 1])
def test_packed_affine(run, replicates):
    x = noise(100000)
    good = [(0, 31, 45), (4187, 1, 1), (100000 - 60 * 70 * 3, 60, 70), (1, 32767, 1)]
    bad = [(100001 - 60 * 70 * 3, 60, 70), (0, 0, 5), (0, 1, 32768), (2**32 - 1, 1, 1)]
    records = np.uint32(good + bad).view(np.int32)
    maps = np.concatenate([MAPS[:4]] * 2)
    got = run("affine", x, maps, records, width=40, height=30, sampling=replicates)
    for i, (at, w, h) in enumerate(good):
        assert_same(
            got[i], warped(x[at : at + w * h * 3].reshape(h, w, 3), maps[i], 40, 30, replicates)
        )
    assert not got[len(good) :].any()


@pytest.mark.parametrize("count", [2, 5, 64])
def test_similarity_is_the_least_squares_fit(run, count):
    points, template = uniform(0, 500, 6, count, 2), uniform(0, 112, count, 2)
    points[4], points[5, 1, 0] = 7, np.nan
    forward, inverse, status = run("similarity", points, template)
    assert_same(status, np.int32([0, 0, 0, 0, 1, 1]))
    assert np.isnan(forward[4:]).all() and np.isnan(inverse[4:]).all()
    for i in range(4):
        rows = [row for x, y in points[i].tolist() for row in ([x, -y, 1, 0], [y, x, 0, 1])]
        a, b, tx, ty = np.linalg.lstsq(rows, template.ravel().astype(float))[0]
        want = np.array([[a, -b, tx], [b, a, ty], [0, 0, 1]])
        assert_allclose(forward[i], want[:2], rtol=1e-4, atol=1e-6)
        assert_allclose(inverse[i], np.linalg.inv(want)[:2], rtol=1e-3, atol=1e-6)


def test_invert(run):
    singular = F(
        [[[1, 2, 0], [2, 4, 0]], [[1e-11, 0, 0], [0, 1e-10, 0]], [[1, 0, np.inf], [0, 1, 0]]]
    )
    _, inverse, status = run("invert", np.concatenate([MAPS, singular]))
    assert status.tolist() == [0] * 7 + [1] * 5 and np.isnan(inverse[7:]).all()
    want = [np.linalg.inv(np.vstack([m, [0, 0, 1]]))[:2] for m in MAPS[:7]]
    assert_allclose(inverse[:7], want, rtol=1e-5)


@pytest.mark.parametrize("symmetric", [0, 1])
@pytest.mark.parametrize("f", [1, 2, 3, 4])
def test_views(run, f, symmetric):
    x = noise(2, 36, 48, 3)
    places = [
        (n, slice(dy, None, f), slice(dx, None, f))
        for n in range(2)
        for dy in range(f)
        for dx in range(f)
    ]
    levels = np.stack([x[place].transpose(2, 0, 1) for place in places]).astype(F)
    want = levels / F(127.5) - 1 if symmetric else levels / 255
    assert_same(run("split_views", x, factor=f, range=symmetric), want)

    views = uniform(-1.2, 1.2, *want.shape)
    views.flat[:3] = [0, -1, 1]
    merged = np.empty(x.shape, F)
    for place, view in zip(places, views, strict=True):
        view = np.rint((np.clip(view, -1, 1) + 1) * F(127.5)) if symmetric else view * 255
        merged[place] = view.transpose(1, 2, 0)
    assert_same(run("merge_views", views, factor=f, range=symmetric), merged)


@pytest.mark.parametrize("blend", [None, 0.3, 1])
@pytest.mark.parametrize("region", [(0, 0, 96, 70), (21, 9, 59, 55), (95, 69, 96, 70)])
def test_composite(run, blend, region):
    n = len(MAPS)
    frames, crops = noise(n, 70, 96, 3), uniform(-20, 280, n, 41, 53, 3)
    masks = uniform(-0.3, 1.3, n, 41, 53, 1)
    settings = {"region": region, "blending": blend is not None, "blend": blend or 0}
    want = [
        composited(*each, region, blend) for each in zip(frames, crops, masks, MAPS, strict=True)
    ]
    assert_same(run("composite", frames, crops, masks, MAPS, **settings), np.stack(want))
    assert_same(
        run("composite", frames[:1], crops[:1], masks[:1], MAPS[:1], **settings)[0], want[0]
    )


@pytest.mark.parametrize("number", PILLOW, ids=PILLOW.values())
@pytest.mark.parametrize("size", [(64, 48), (301, 210), (13, 150), (130, 7), (1, 1)])
def test_pillows_filters_are_within_one_level(run, number, size):
    x = noise(1, 98, 130, 3)
    want = np.array(Image.fromarray(x[0]).resize(size, Image.Resampling[PILLOW[number]]))
    got = run("resize", x, width=size[0], height=size[1], filter=number)[0]
    assert levels_apart(got, want) <= (PILLOW[number] != "NEAREST")
    assert (got != want).mean() < 0.01


def test_floats_are_resized_unrounded(run):
    x = uniform(-3, 3, 1, 16, 24, 4)
    planes = [Image.fromarray(x[0, ..., c]).resize((37, 11), Image.BICUBIC) for c in range(4)]
    assert_allclose(
        run("resize", x, width=37, height=11, filter=5)[0], np.dstack(planes), atol=1e-5
    )


@pytest.mark.parametrize("sigma", [0, 0.4, 4, 30])
def test_blur_is_within_one_level_of_scipy(run, sigma):
    from scipy.ndimage import gaussian_filter

    x = noise(2, 45, 52, 3)
    radius = int(np.ceil(3 * sigma))
    want = gaussian_filter(x.astype(float), sigma, mode="nearest", radius=radius, axes=(1, 2))
    assert levels_apart(run("blur", x, sigma=sigma), want) <= 1


def scene(channels):
    """Blurred blobs, whose edges run in every direction and at every strength."""
    blobs = Image.fromarray(noise(12, 15, 3)).resize((151, 120), Image.NEAREST).rotate(20)
    return np.array(blobs.filter(ImageFilter.GaussianBlur(1.3)))[None, ..., :channels]


def spiral(height=371, width=330):
    """Faint edges, thousands of pixels long, that are strong only at the centre."""
    y, x = np.mgrid[:height, :width] - np.reshape([height / 2, width / 2], (2, 1, 1))
    radius = np.hypot(x, y)
    levels = np.tanh(4 * np.sin(radius / 4 + np.arctan2(y, x))) * (20 + 100 * np.exp(-radius / 20))
    return (128 + levels).astype(np.uint8)[None, ..., None]


CANNY = [
    (spiral(), 20, 300),
    (scene(3), 100, 200),
    (scene(1), 20.5, 150),
    (noise(2, 33, 40, 3), 300, 900),
    (noise(1, 1, 2, 3), 0, 0),
]


@pytest.mark.parametrize("device", ["ref", "cpu"])
def test_canny_equals_opencv(device):
    import cv2

    with session(device) as run:
        for x, low, high in CANNY:
            want = np.stack([cv2.Canny(image, low, high) for image in x])[..., None]
            assert 0 < want.mean() < 255
            assert_same(run("canny", x, low=low, high=high), want)


@pytest.mark.gpu
def test_a_gpu_finds_the_cpus_edges(gpu):
    with session(gpu) as there, session("cpu") as here:
        for x, low, high in [*CANNY, (np.tile(scene(3), (1, 9, 13, 1)), 10, 250)]:
            assert_same(there("canny", x, low=low, high=high), here("canny", x, low=low, high=high))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape", [(1, 2160, 3840, 4), (1, 1501, 2403, 2), (1, 3001, 1000, 3), (9, 1200, 1600, 1)]
)
def test_a_gpu_follows_long_weak_edges_as_opencv_does(gpu, shape):
    """Each shape is cut into bands of another height, and the weak edges cross many tiles."""
    import cv2

    count, height, width, depth = shape
    x = np.tile(spiral(height, width), (count, 1, 1, depth))
    want = cv2.Canny(x[0], 20, 300)
    assert want.mean() > 100 * cv2.Canny(x[0], 300, 300).mean() > 0
    with session(gpu) as run:
        assert_same(run("canny", x, low=20, high=300), np.tile(want[..., None], (count, 1, 1, 1)))


FRAME = (1, 2160, 3840, 3)
TURN = F([[[0.985, -0.174, 217], [0.174, 0.985, -317]]])
WHOLE_FRAMES = {
    "shrink": ("resize", FRAME, [], {"width": 1920, "height": 1080}),
    "enlarge": ("resize", (3, 700, 1001, 3), [], {"width": 3001, "height": 1500}),
    "letterbox": ("letterbox", FRAME, [], {"width": 2048, "height": 2048, "centred": 1}),
    "pillarbox": ("letterbox", (1, 900, 500, 4), [], {"width": 640, "height": 640, "centred": 1}),
    "black": ("affine", FRAME, [TURN], {"width": 3840, "height": 2160}),
    "replicate": ("affine", FRAME, [TURN], {"width": 3001, "height": 2100, "sampling": 1}),
    "canny": ("canny", FRAME, [], {"low": 400, "high": 1250}),
    "grey canny": ("canny", (2, 1080, 1917, 1), [], {"low": 100, "high": 1100}),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", WHOLE_FRAMES)
def test_a_gpu_gives_the_cpus_bytes_on_whole_frames(gpu, name):
    kind, shape, more, settings = WHOLE_FRAMES[name]
    with session(gpu) as there, session("cpu") as here:
        want = here(kind, noise(*shape), *more, **settings)
        assert want.any()
        assert_same(there(kind, noise(*shape), *more, **settings), want)


@pytest.mark.gpu
@pytest.mark.parametrize("number", [3, 5, 6])
def test_a_gpu_is_within_one_level_of_pillow_on_whole_frames(gpu, number):
    x = noise(*FRAME)
    with session(gpu) as there:
        for size in [(1920, 1080), (4100, 2301)]:
            want = np.array(Image.fromarray(x[0]).resize(size, getattr(Image, PILLOW[number])))
            got = there("resize", x, width=size[0], height=size[1], filter=number)
            assert levels_apart(got[0], want) <= 1


PICTURE, SIZE = noise(1, 6, 8, 3), {"width": 4, "height": 4}
PASTE = (PICTURE, uniform(0, 1, 1, 2, 2, 3), uniform(0, 1, 1, 2, 2, 1), MAPS[:1])


@pytest.mark.parametrize(
    "words, kind, inputs, settings",
    [
        ("no image operation number 0", "none", [PICTURE], {}),
        ("affine takes 2 inputs, not 1", "affine", [PICTURE], SIZE),
        ("must divide both sides", "patchify", [uniform(0, 1, 1, 3, 6, 8)], {"factor": 4}),
        ("needs floats", "patchify", [PICTURE], {"factor": 1}),
        ("deviations above 0", "normalize", [PICTURE], {"deviation": (1, 0, 1)}),
        ("finite means", "normalize", [PICTURE], {"mean": (np.nan,), "deviation": (1, 1, 1)}),
        ("picture of u8", "normalize", [PICTURE.astype(F)], {}),
        ("1 to 4 channels", "resize", [noise(6, 8, 3)], SIZE),
        ("the size is 0x0", "resize", [PICTURE], {}),
        ("leaves its 4x4", "resize", [PICTURE], SIZE | {"region": (0, 0, 5, 4)}),
        ("no filter number 7", "resize", [PICTURE], SIZE | {"filter": 7}),
        ("too thin", "letterbox", [noise(1, 1, 50, 3)], SIZE),
        ("under 2.31 elements", "affine", [PICTURE, MAPS], {"width": 30000, "height": 30000}),
        ("f32 maps", "affine", [PICTURE, MAPS[0]], SIZE),
        ("2 to 64 points", "similarity", [uniform(0, 1, 1, 65, 2), uniform(0, 1, 65, 2)], {}),
        ("must divide both sides", "split_views", [PICTURE], {"factor": 0}),
        ("whole pictures", "merge_views", [uniform(0, 1, 3, 3, 2, 2)], {"factor": 2}),
        ("from 0 to 1, not 2", "composite", PASTE, {"blend": 2}),
        ("is empty", "composite", PASTE, {"region": (3, 3, 3, 5)}),
        ("not nan", "blur", [PICTURE], {"sigma": np.nan}),
        ("must rise", "canny", [PICTURE], {"low": 9, "high": 3}),
    ],
    ids=range(21),
)
def test_a_mistake_is_named(run, words, kind, inputs, settings):
    with pytest.raises(Refused, match=words):
        run(kind, *inputs, **settings)


def test_the_example_scores_a_warped_face(build, tmp_path):
    picture = scene(3)[0]
    Image.fromarray(picture).save(tmp_path / "a.png")
    # Eyes half as far apart as the template's, and one above the other.
    output = conftest.run(build / "examples" / "sharpness", tmp_path / "a.png", 70, 50, 70, 68)
    face = warped(picture, F([[0, -0.5, 96], [0.5, 0, 31]]), 112, 112, replicates=False)
    y = (face / 127.5 - 1) @ [0.299, 0.587, 0.114]
    laplacian = y[:-2, 1:-1] + y[2:, 1:-1] + y[1:-1, :-2] + y[1:-1, 2:] - 4 * y[1:-1, 1:-1]
    assert float(output.stdout) == pytest.approx((laplacian**2).mean(), rel=1e-4)
