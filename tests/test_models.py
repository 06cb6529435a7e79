import numpy as np
import pytest
import timm
import torch
from captum.attr import LayerGradCam
from safetensors.torch import save_file
from scipy import ndimage

from meddistill.config.training import OUR_MODELS, Training
from meddistill.errors import UserError
from meddistill.evaluation.export import export
from meddistill.evaluation.preflight import check_model
from meddistill.models.backbones import find_weights
from meddistill.models.body import Body
from meddistill.models.classifier import OURS, Architecture, Classifier
from meddistill.scaffold import compose, recipes
from meddistill.serving.network import Network
from meddistill.training.batches import Batch
from meddistill.training.stepper import Stepper
from meddistill.training.tasks import Supervised

STUDIES = [compose(None, recipe, []) for recipe in [None, *recipes()]]
NAMED = {
    entry.model: entry.pretrained for study in STUDIES for entry in [*study.teachers.values(), *study.students.values()]
}


def test_params_know_each_of_our_models():
    assert set(OURS) == set(OUR_MODELS)


def test_dcsnet_has_the_papers_parameter_count():
    assert Classifier(Architecture("dcsnet", 3, 224, 224)).parameter_count() == 668_931


def test_dcsnet_pools_as_keras_does():
    block = Classifier(Architecture("dcsnet", 3, 32, 32)).body[:3]
    x = torch.randn(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    activated = torch.nn.functional.leaky_relu(block[0](x), 0.2).detach().numpy()
    expected = ndimage.maximum_filter(activated, (1, 1, 2, 2), mode="nearest", origin=(0, 0, -1, -1))
    np.testing.assert_allclose(block(x).detach(), expected, atol=1e-6)


@pytest.mark.parametrize("size", [64, 224, 512])
def test_compact_stays_small_with_the_most_classes(size):
    assert Classifier(Architecture("compact", 200, size, size)).parameter_count() <= 250_000


@pytest.mark.parametrize("name", sorted(NAMED))
def test_every_named_architecture_takes_a_step_on_a_window(name, job):
    if name not in OURS and NAMED[name]:
        assert timm.models.get_pretrained_cfg(name).hf_hub_id
    model = Classifier(Architecture(name, 3, 80, 80))
    before = model.head.weight.detach().clone()
    batch = Batch(torch.randint(255, (2, 56, 56, 3), dtype=torch.uint8), None, torch.arange(2), torch.arange(2))
    stepper = Stepper(Supervised(model, job.data), Training(optimizer="adamw"))
    assert stepper(batch, 1e-3)["labels"].isfinite()
    assert not torch.equal(before, model.head.weight)
    assert len(stepper.optimizer.state) == len(list(model.parameters())), "a counted parameter is unused"


@pytest.mark.parametrize("name", ["compact", "dcsnet", "cct", "resnet18"])
def test_exported_maps_are_captums_grad_cam(name, tmp_path):
    torch.manual_seed(0)
    model = Classifier(Architecture(name, 3, 64, 64)).eval()
    pixels = torch.randint(255, (2, 64, 64, 3), dtype=torch.uint8)
    export(model, tmp_path / "model.onnx")
    logits, maps, _ = Network(tmp_path / "model.onnx")(pixels.numpy())
    np.testing.assert_allclose(logits, model(pixels).logits.detach(), atol=1e-4)
    for target in range(3):
        theirs = LayerGradCam(lambda x: model(x).logits, model.body).attribute(
            pixels.float(), target, relu_attributions=True
        )
        # Grad-CAM averages the gradient over positions, and ours sums it.
        np.testing.assert_allclose(maps[:, target], theirs[:, 0].detach() * maps[0, 0].size, atol=1e-4)


@pytest.mark.parametrize("name", ["compact", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"])
def test_the_map_peaks_on_a_planted_patch(name, tmp_path):
    torch.manual_seed(0)
    model = Classifier(Architecture(name, 2, 224, 224)).eval()
    pixels = torch.full((2, 224, 224, 3), 128, dtype=torch.uint8)
    pixels[1, 32:64, 160:192] = torch.tensor([255, 0, 0], dtype=torch.uint8)
    with torch.no_grad():  # A head that detects the patch.
        plain, planted = model(pixels).features
        model.head.weight[1] = planted - plain - plain * ((planted - plain) @ plain) / (plain @ plain)
    export(model, tmp_path / "model.onnx")
    heat = Network(tmp_path / "model.onnx")(pixels.numpy()).maps[1, 1]
    y, x = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) * 224 / len(heat)
    assert abs(y - 48) <= 32 and abs(x - 176) <= 32


def test_an_unknown_model_or_a_pickle_is_refused(tmp_path):
    with pytest.raises(UserError, match="Did you mean resnet18"):
        find_weights("resnett18", True)
    (tmp_path / "weights.pth").touch()
    with pytest.raises(UserError, match="safetensors"):
        find_weights("resnet18", str(tmp_path / "weights.pth"))


def test_local_weights_are_loaded(tmp_path):
    donor = timm.create_model("resnet10t")
    save_file(donor.state_dict(), tmp_path / "own.safetensors")
    model = Classifier(Architecture("resnet10t", 3, 64, 64), str(tmp_path / "own.safetensors"))
    assert torch.equal(model.body.model.layer4[0].conv1.weight, donor.layer4[0].conv1.weight)


def test_a_file_that_fits_nothing_or_only_a_part_is_refused(tmp_path):
    whole = timm.create_model("resnet10t").state_dict()
    for weights in ({"other": torch.zeros(1)}, {key: whole[key] for key in whole if "layer4" not in key}):
        save_file(weights, tmp_path / "own.safetensors")
        for name in ("resnet10t", "compact"):
            with pytest.raises(UserError, match=f"does not fit `{name}`"):
                check_model(Architecture(name, 2, 64, 64), str(tmp_path / "own.safetensors"), "finetune")
    save_file(whole, tmp_path / "own.safetensors")
    check_model(Architecture("resnet10t", 2, 64, 64), str(tmp_path / "own.safetensors"), "late")


def test_our_own_network_starts_from_an_earlier_studys_weights(trained, tmp_path):
    trained.save(tmp_path)
    model = Classifier(Architecture("compact", 5, 64, 64), str(tmp_path / "weights.safetensors"))
    assert torch.equal(model.body[0].weight, trained.model.body[0].weight.cpu())
    with pytest.raises(UserError, match="existing"):
        Classifier(Architecture("compact", 5, 64, 64), str(tmp_path / "absent.safetensors"))
    with pytest.raises(UserError, match="no early layers"):
        check_model(Architecture("compact", 5, 64, 64), str(tmp_path / "weights.safetensors"), "late")


def test_late_freezes_the_first_blocks_of_a_plain_vit(tmp_path):
    save_file(timm.create_model("vit_tiny_patch16_224").state_dict(), tmp_path / "vit.safetensors")
    model = Classifier(Architecture("vit_tiny_patch16_224", 2, 64, 64), str(tmp_path / "vit.safetensors"))
    frozen = {name for name, weight in model.body.model.named_parameters() if weight in set(model.early_weights)}
    assert {"pos_embed", "patch_embed.proj.weight", "blocks.3.mlp.fc2.weight"} <= frozen
    assert "blocks.4.norm1.weight" not in frozen


def test_a_model_that_cant_be_exported_is_refused(monkeypatch):
    class Unexportable(torch.nn.Conv2d):
        def forward(self, x):
            return super().forward(x).lgamma()

    monkeypatch.setitem(OURS, "odd", lambda size, norm: Body(Unexportable(3, 4, 1)))
    with pytest.raises(UserError, match="can't be exported"):
        check_model(Architecture("odd", 2, 32, 32), False, "finetune")
