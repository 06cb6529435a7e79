"""Whether a heatmap marks what the model really uses."""

import cv2
import numpy as np

from meddistill.serving.heatmaps import enlarge
from meddistill.serving.predictor import Predictor
from meddistill.threads import in_threads

DELETED_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5)


def deletion(predictor: Predictor, images: np.ndarray) -> dict[str, list[float]]:
    """The predicted class's mean probability as more of N×S×S×3 `images` is blurred away, from none.

    `map` blurs the hottest pixels first. `random` follows the same map with its cells shuffled.
    """

    def curves(index: int) -> list[np.ndarray]:
        image, side = images[index], len(images[index])
        logits, maps, _ = predictor.network(image[None])
        best = int(predictor.card.weighted(logits[0]).argmax())
        heat = maps[0, best]
        shuffled = np.random.default_rng(index).permutation(heat.ravel()).reshape(heat.shape)
        blurred = cv2.blur(image, (side // 4, side // 4))
        found = []
        for order in (heat, shuffled):
            ranks = np.argsort(np.argsort(-enlarge(order, side).ravel(), kind="stable")).reshape(side, side, 1)
            steps = [np.where(ranks < share * side**2, blurred, image) for share in (0, *DELETED_SHARES)]
            found.append(predictor.probabilities(np.stack(steps))[:, best])
        return found

    by_map, by_chance = np.mean(list(in_threads(curves, range(len(images)))), axis=0).tolist()
    return {"map": by_map, "random": by_chance}
