"""Whether two images are copies. Keypoints only propose an alignment; the pixels decide."""

import cv2
import numpy as np

from meddistill.data.copies.features import MIRROR, SIDE, resize

# One picture: what differs may be no more than re-encoding and resizing leave.
SAME_ERROR = 0.15  # root mean square, as a share of the picture's detail
SAME_WORST = 0.6  # at any one place, as a share of the picture's detail
SAME_NOISE = 4.0  # at any one place, in grey levels,
SAME_RINGING = 0.08  # plus this share of the contrast around it

# An alignment.
MIN_LIKENESS = 0.8  # cosine of two descriptors
MAX_TURN = 20  # how far a match's rotation may stray from the others', in 256ths of a turn
MIN_MATCHES = 5
MAX_ZOOM = 3.5

# An overlap. Areas are in thumbnail pixels.
MIN_INSIDE = 0.65  # share of the smaller view that lies in the other; adjacent fields of a slide have less
MIN_AREA = 300
MIN_TEXTURE = 0.5  # grey levels of fine detail
MIN_CORRELATION = 0.7  # of the detail around a pixel, for it to agree
MIN_AGREEMENT = 0.8  # share of the textured pixels that agree
CLASH_NOISE = 3.0  # a pixel clashes if it is off by these grey levels,
CLASH_SLIP = 0.25  # plus this share of the contrast around it
MAX_CLASH = 0.005  # share of the pixels


def is_same(first: np.void, second: np.void) -> bool:
    """Whether two records show one whole picture, up to encoding, size, flips and quarter turns."""
    side = min(int(first["resolution"]), int(second["resolution"]))
    ours, theirs = (resize(record["thumbnail"], side, side) for record in (first, second))
    views = [view for turned in (theirs, cv2.transpose(theirs)) for view in _flips(turned)]
    theirs = min(views, key=lambda view: cv2.norm(ours, view))
    error = np.abs(_blur(ours.astype(np.float32) - theirs, 1))
    detail = (ours - _blur(ours, 2)).std()
    if np.mean(error**2) >= (SAME_ERROR * detail) ** 2 or error.max() >= SAME_WORST * detail:
        return False
    # Burned-in text inflates the detail, so each place is also held to its own contrast.
    return bool(np.all(error < SAME_NOISE + SAME_RINGING * _contrast(ours, 5)))


def overlaps(first: np.void, second: np.void) -> bool:
    """Whether one record is mostly a cropped, rotated, stretched or flipped view of the other."""
    warp = _alignment(first, second)
    if warp is None:
        return False
    if abs(np.linalg.det(warp[:, :2])) > 1:
        return _pixels_agree(second["thumbnail"], first["thumbnail"], cv2.invertAffineTransform(warp))
    return _pixels_agree(first["thumbnail"], second["thumbnail"], warp)


def _alignment(first: np.void, second: np.void) -> np.ndarray | None:
    """The 2 x 3 affine map from the first thumbnail to the second, if their keypoints suggest one."""
    if min(first["count"], second["count"]) < MIN_MATCHES:
        return None
    source, target = max(_matches(first, second, False), _matches(first, second, True), key=lambda m: len(m[0]))
    if len(source) < MIN_MATCHES:
        return None
    warp, inliers = cv2.estimateAffine2D(source, target, ransacReprojThreshold=1.5, maxIters=200)
    if warp is None or inliers.sum() < MIN_MATCHES or not np.isfinite(warp).all():
        return None
    most, least = np.linalg.svd(warp[:, :2], compute_uv=False)
    return warp if least > 1 / MAX_ZOOM and most < MAX_ZOOM else None


def _matches(first: np.void, second: np.void, mirrored: bool) -> tuple[np.ndarray, np.ndarray]:
    """Points (two M x 2 arrays) that are each other's best match and agree on how far the image turned."""
    ours, theirs = (record["descriptors"][: record["count"]].astype(np.float32) for record in (first, second))
    likeness = (ours * MIRROR if mirrored else ours) @ theirs.T
    best = likeness.argmax(1)
    mutual = likeness.argmax(0)[best] == np.arange(len(best))
    rows = np.flatnonzero(mutual & (likeness.max(1) > MIN_LIKENESS * 127**2))
    if len(rows):
        angles = first["angles"][rows]
        turns = second["angles"][best[rows]] + (angles if mirrored else -angles)  # uint8 wraps as angles do
        close = turns[:, None] - turns + np.uint8(MAX_TURN) <= 2 * MAX_TURN
        rows = rows[close[close.sum(1).argmax()]]
    return first["points"][rows].astype(np.float32), second["points"][best[rows]].astype(np.float32)


def _pixels_agree(near: np.ndarray, far: np.ndarray, warp: np.ndarray) -> bool:
    """Whether two thumbnails match nearly everywhere once `warp` shrinks `near` onto `far`."""
    shrink = abs(np.linalg.det(warp[:, :2]))
    near_content, far_content = _content(near), _content(far)
    shared = far_content & cv2.warpAffine(near_content, warp, (SIDE, SIDE), flags=cv2.INTER_NEAREST)
    if shared.sum() < MIN_INSIDE * min(near_content.sum() * shrink, far_content.sum()):
        return False
    shared = cv2.erode(shared, np.ones((5, 5), np.uint8), borderValue=0) > 0
    near = _blur(near, 0.2 + 0.4 * max(1 / shrink - 1, 0) ** 0.5)  # against aliasing
    near = cv2.warpAffine(near, warp, (SIDE, SIDE), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    textured, correlated = _detail(near, far.astype(np.float32), shared)
    if textured.sum() < MIN_AREA or correlated[textured].mean() < MIN_AGREEMENT:
        return False
    # A large shared frame can outvote two small scans inside it, so no part may plainly differ either.
    return bool(np.mean(_clashes(near, far, shared) & ~correlated) <= MAX_CLASH)


def _detail(near: np.ndarray, far: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each shared pixel, whether there is fine detail around it, and whether that detail correlates."""
    a, b = ((_blur(view, 0.7) - cv2.GaussianBlur(view, (5, 5), 1.5)) * shared for view in (near, far))
    aa, bb, ab = (cv2.blur(product, (7, 7))[shared] for product in (a * a, b * b, a * b))
    return np.maximum(aa, bb) > MIN_TEXTURE**2, ab > MIN_CORRELATION * np.sqrt(np.abs(aa * bb))


def _clashes(near: np.ndarray, far: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """For each shared pixel, whether it differs by more than a change of brightness or gamma explains."""
    near, far = _blur(near, 1), _blur(far, 1)
    powers = np.vander(near[shared] / 128 - 1, 4)
    error = np.abs(far[shared] - powers @ np.linalg.lstsq(powers, far[shared], rcond=None)[0])
    return np.asarray(error > CLASH_NOISE + CLASH_SLIP * _contrast(far, 3)[shared])


def _content(thumbnail: np.ndarray) -> np.ndarray:
    """Mask (SIDE x SIDE) of the picture without the plain padding that a rotation or a letterbox adds."""
    mask = np.zeros((SIDE, SIDE), np.uint8)
    unlike_corner = np.abs(thumbnail - np.float32(thumbnail[0, 0])) > SAME_NOISE
    outlines, _ = cv2.findContours(unlike_corner.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.fillConvexPoly(mask, cv2.convexHull(np.concatenate(outlines)), 1) if outlines else mask


def _flips(image: np.ndarray) -> list[np.ndarray]:
    return [image, cv2.flip(image, 0), cv2.flip(image, 1), cv2.flip(image, -1)]


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma)


def _contrast(image: np.ndarray, window: int) -> np.ndarray:
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((window, window), np.uint8))
