import numpy as np
import pandas as pd
import pytest
from helpers import fill, ingested, save, texture
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import color, exposure
from sklearn.utils.class_weight import compute_class_weight

from meddistill.config.data import Intensity, PixelRules, Preprocess
from meddistill.data.dataset import Dataset, build_dataset, cost_weights
from meddistill.data.pixels import equalize, median, prepare
from meddistill.data.readers import read
from meddistill.data.store import Store, update_store
from meddistill.errors import UserError

NOISE = np.random.default_rng(0).integers(0, 256, (20, 24, 3), np.uint8)


def test_the_channel_median_is_scipys():
    assert np.array_equal(median(NOISE, "channel"), ndimage.median_filter(NOISE, (3, 3, 1), mode="nearest"))


def test_the_cube_median_is_the_middle_of_27_values():
    cubes = np.lib.stride_tricks.sliding_window_view(np.pad(NOISE, 1, "symmetric"), (3, 3, 3))
    assert np.array_equal(median(NOISE, "cube"), np.median(cubes, axis=(3, 4, 5)))


def test_equalization_flattens_y_and_leaves_colour():
    image = (100 + texture(0)[..., :1] // 5 + texture(1) // 20).astype(np.uint8)
    before, after = color.rgb2ycbcr(image), color.rgb2ycbcr(result := equalize(image))
    unclipped = ((result > 0) & (result < 255)).all(2)
    expected = exposure.equalize_hist(((before[..., 0] - 16) * 255 / 219).round().astype(np.uint8))
    assert np.abs((after[..., 0] - 16) / 219 - expected)[unclipped].mean() < 0.005
    assert np.abs(after - before)[unclipped][:, 1:].max() < 1.5


def test_cost_weights_are_scikit_learns():
    labels = pd.Series(list("aaaaaabbbc"))
    expected = compute_class_weight("balanced", classes=np.array(list("abc")), y=labels)
    assert cost_weights(pd.Series([*labels, ""]), list("abc")) == pytest.approx(expected)


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from(["pad", "crop", "stretch"]), st.floats(0.1, 1))
def test_any_shape_becomes_square(height, width, aspect, crop):
    result = prepare(np.full((height, width, 3), 200, np.uint8), PixelRules(size=32, aspect=aspect, crop=crop))
    assert result.shape == (32, 32, 3) and result[15, 15, 0] == 200
    assert aspect == "pad" or (result == 200).all()


def test_the_store_grows_in_place_and_erases_what_is_removed(tmp_path):
    root, folder, rules = fill(tmp_path / "in", ["a", "b"]), tmp_path / "store", PixelRules(size=48)
    update_store(folder, ingested(root, tmp_path / "work").manifest, rules)
    (old,) = folder.glob("*.u8")
    stamp = old.stat().st_mtime_ns
    rows = ingested(fill(root, ["a"], each=1, start=50), tmp_path / "work").manifest
    update_store(folder, rows, rules)
    assert old.stat().st_mtime_ns == stamp and len(list(folder.glob("*.u8"))) == 2
    expected = [prepare(read(root / name, Intensity()).rgb(0), rules) for name in rows["name"]]
    assert np.array_equal(Store(folder, rows["key"]).batch(range(13)), expected)

    update_store(folder, rows[1:], rules)
    assert not any(expected[0].tobytes() in shard.read_bytes() for shard in folder.glob("*.u8"))
    save(root / rows["name"][0], texture(99))
    with pytest.raises(UserError, match="changed during the run"):
        update_store(folder, rows, rules)


def test_hiding_labels_touches_only_the_targets_training_rows(manifest, tmp_path):
    build_dataset(manifest, tmp_path, Preprocess(labels_per_class=2), Intensity(), "north")
    data = Dataset(tmp_path)
    rows = data.select("train", ["target"])
    assert np.bincount(data.labels[data.labelled(rows)]).tolist() == [2, 2, 2]
    assert (data.labels < 0).sum() == len(rows) - 6
