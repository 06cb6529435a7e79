"""Whether two images are copies. Keypoints only propose an alignment; the pixels decide."""

import cv2
import numpy as np

from meddistill.data.copies.features import MIRROR, SIDE, resize

SAME_ERROR = 0.1
SAME_WORST = 0.3
MIN_INLIERS = 5
MATCH_RATIO = 0.8
MAX_TURN = 20  # 256ths of a turn
MAX_ZOOM = 3.5
MIN_AGREEMENT = 0.8
LOCAL = 0.7


def same_scores(first, second):
    side = min(int(first["resolution"]), int(second["resolution"]))
    a, b = (resize(record["thumbnail"].astype(np.float32), side, side) for record in (first, second))
    views = (cv2.flip(v, c) if c < 2 else v for v in (b, cv2.transpose(b)) for c in (2, 1, 0, -1))
    b = min(views, key=lambda view: cv2.norm(a, view))
    d = cv2.GaussianBlur(a - b, (0, 0), 1)
    detail = (a - cv2.GaussianBlur(a, (0, 0), 2)).std()
    return d.std(), np.abs(d - d.mean()).max(), a.std(), detail, d.mean()


def is_same(first: np.void, second: np.void) -> bool:
    e, w, s, d, m = same_scores(first, second)
    return bool(e < 0.1 * d and w < 0.6 * d)


def overlaps(first, second):
    return score(first, second)[0] >= MIN_AGREEMENT


def score(first, second):
    if min(first["count"], second["count"]) < MIN_INLIERS:
        return 0, 0
    source, target = max((_matches(first, second, mirrored) for mirrored in (False, True)), key=lambda m: len(m[0]))
    if len(source) < MIN_INLIERS:
        return 0, 0
    warp, inliers = cv2.estimateAffine2D(source, target, ransacReprojThreshold=1.5, maxIters=200)
    if warp is None or inliers.sum() < MIN_INLIERS:
        return 0, 0
    zooms = np.linalg.svd(warp[:, :2], compute_uv=False)
    if not 1 / MAX_ZOOM < zooms[1] <= zooms[0] < MAX_ZOOM:
        return 0, 0
    if zooms.prod() > 1:
        first, second, warp = second, first, cv2.invertAffineTransform(warp)
    return _agreement(first["thumbnail"], second["thumbnail"], warp), inliers.sum()


def _matches(first: np.void, second: np.void, mirrored: bool) -> tuple[np.ndarray, np.ndarray]:
    """Points (two M x 2 arrays) that are each other's best match and agree on how far the image turned."""
    ours = first["descriptors"][: first["count"]] * (MIRROR if mirrored else 1)
    likeness = ours.astype(np.float32) @ second["descriptors"][: second["count"]].astype(np.float32).T
    best = likeness.argmax(1)
    rows = np.flatnonzero((likeness.argmax(0)[best] == np.arange(len(best))) & (likeness.max(1) > MATCH_RATIO * 127**2))
    if len(rows):
        angles = first["angles"][rows]
        turns = second["angles"][best[rows]] + (angles if mirrored else -angles)
        close = (turns[:, None] - turns + np.uint8(MAX_TURN)) <= 2 * MAX_TURN
        rows = rows[close[close.sum(1).argmax()]]
    return first["points"][rows].astype(np.float32), second["points"][best[rows]].astype(np.float32)


def _content(thumbnail: np.ndarray) -> np.ndarray:
    """Mask (SIDE x SIDE) of the picture without the padding that a rotation or a letterbox adds."""
    mask = np.zeros((SIDE, SIDE), np.uint8)
    points = cv2.findNonZero((np.abs(thumbnail.astype(int) - thumbnail[0, 0]) > 4).astype(np.uint8))
    return mask if points is None else cv2.fillConvexPoly(mask, cv2.convexHull(points), 1)


def _agreement(near, far, warp):
    zoom = abs(np.linalg.det(warp[:, :2])) ** 0.5
    inside = cv2.warpAffine(_content(near), warp, (SIDE, SIDE), flags=cv2.INTER_NEAREST)
    content = _content(far)
    shared = cv2.erode(inside & content, np.ones((5, 5), np.uint8), borderValue=0).astype(np.float32)
    if shared.sum() < max(400, 0.1 * content.sum()):
        return 0.0
    a = cv2.GaussianBlur(near.astype(np.float32), (0, 0), 0.2 + 0.4 * max(1 / zoom**2 - 1, 0) ** 0.5)
    a = cv2.warpAffine(a, warp, (SIDE, SIDE), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    a, b = ((cv2.GaussianBlur(v, (0, 0), 0.7) - cv2.GaussianBlur(v, (5, 5), 1.5)) * shared for v in (a, far.astype(np.float32)))
    aa, bb, ab = (cv2.blur(v, (7, 7))[shared > 0] for v in (a * a, b * b, a * b))
    textured = np.maximum(aa, bb) > 0.3**2
    if textured.sum() < 300:
        return 0.0
    return float(np.mean((ab > LOCAL * np.sqrt(np.abs(aa * bb)))[textured]))
