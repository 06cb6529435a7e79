"""The peers, each driven as its own documentation shows: image files, a DataLoader, and its distillation step."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from timm.task import ClassificationTask, DistillationTeacher, LogitDistillationTask
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchdistill.core.distillation import DistillationBox
from torchvision import transforms
from torchvision.datasets.folder import default_loader

from meddistill.config.training import Student
from meddistill.models.classifier import Classifier
from meddistill.training.hardware import autocast, device

TrainEpoch = Callable[[int], None]


class Files(Dataset):
    def __init__(self, paths: list[str], labels: list[int], side: int) -> None:
        self.paths, self.labels = paths, labels
        flips = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()]
        self.transform = transforms.Compose([transforms.Resize((side, side)), *flips, transforms.ToTensor()])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(default_loader(self.paths[index])), self.labels[index]


class Plain(nn.Module):
    """Our network as the peers expect one: N×3×H×W in 0..1 to fp32 logits."""

    def __init__(self, model: Classifier, fast: bool) -> None:
        super().__init__()
        self.layout = torch.channels_last if fast else torch.contiguous_format
        self.model, self.fast = model.to(device(), memory_format=self.layout), fast

    def forward(self, images: Tensor) -> Tensor:
        gain, offset = (values[:3, None, None] for values in (255 * self.model.gain, self.model.offset))
        with autocast(self.fast):
            found = self.model.body((images * gain + offset).contiguous(memory_format=self.layout))
            return self.model.classify(found).logits.float()


@dataclass(frozen=True)
class Rival:
    library: str
    fast: bool
    """bf16 where the processor has it, channels-last, and a loader worker."""
    cached: bool = False

    def __str__(self) -> str:
        return self.library + " with its cache" * self.cached + (", fastest" if self.fast else ", defaults")

    def fit(
        self, teacher: Classifier, student: Classifier, files: Files, settings: Student, cache: Path
    ) -> list[float]:
        """Trains `student` in place. Returns each epoch's seconds."""
        loading = {"batch_size": settings.batch_size}
        loading |= {"num_workers": 1, "persistent_workers": True} if self.fast else {}
        steps = settings.epochs * len(DataLoader(files, settings.batch_size))
        cycle = {"max_lr": settings.peak_lr, "total_steps": steps}
        models = Plain(teacher, self.fast).eval(), Plain(student, self.fast)
        if self.library == "timm":
            train = _timm(*models, files, settings, loading, cycle)
        else:
            train = _torchdistill(*models, files, settings, loading, cycle, cache if self.cached else None)
        seconds = []
        for epoch in range(settings.epochs):
            started = time.perf_counter()
            train(epoch)
            seconds.append(time.perf_counter() - started)
        return seconds


RIVALS = [
    Rival(library, fast, cached)
    for library, cached in (("timm", False), ("torchdistill", False), ("torchdistill", True))
    for fast in (False, True)
]


def fine_tune(model: Classifier, files: Files, lr: float) -> float:
    """The seconds of a second epoch on labels alone, at timm's fastest setting."""
    task = ClassificationTask(Plain(model, fast=True), nn.CrossEntropyLoss(), device=device(), verbose=False).train()
    optimizer = torch.optim.Adam(model.parameters(), lr)
    loader = DataLoader(files, 32, shuffle=True, num_workers=1, persistent_workers=True)
    for _ in range(2):
        started = time.perf_counter()
        for images, labels in loader:
            task(images.to(device()), labels.to(device()))["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
    return time.perf_counter() - started


def _timm(teacher: Plain, student: Plain, files: Files, settings: Student, loading: dict, cycle: dict) -> TrainEpoch:
    tutor = DistillationTeacher(teacher, device=device())
    task = LogitDistillationTask(
        student,
        tutor,
        task_loss_weight=settings.alpha,
        temperature=settings.temperature,
        # Each network normalizes for itself, so timm is told that both take the same input.
        student_mean=tutor.mean_kd.flatten().tolist(),
        student_std=tutor.std_kd.flatten().tolist(),
        device=device(),
        verbose=False,
    ).train()
    optimizer = torch.optim.AdamW(student.parameters(), weight_decay=settings.weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, **cycle)
    loader = DataLoader(files, shuffle=True, **loading)

    def train(epoch: int) -> None:
        for images, labels in loader:
            task(images.to(device()), labels.to(device()))["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()

    return train


def _torchdistill(
    teacher: Plain, student: Plain, files: Files, settings: Student, loading: dict, cycle: dict, cache: Path | None
) -> TrainEpoch:
    loss = {"temperature": settings.temperature, "alpha": settings.alpha}
    for role in ("student", "teacher"):
        loss |= {f"{role}_module_path": ".", f"{role}_module_io": "output"}
    config = {
        "num_epochs": settings.epochs,
        "train_data_loader": {
            "dataset_id": "train",
            "sampler": {"class_or_func": RandomSampler},
            "kwargs": loading,
            "requires_supp": True,
            "cache_output": cache and str(cache),
        },
        "teacher": {"requires_grad": False, "forward_proc": "forward_batch_only"},
        "student": {"forward_proc": "forward_batch_only"},
        "criterion": {
            "key": "WeightedSumLoss",
            "kwargs": {"sub_terms": {"kd": {"criterion": {"key": "KDLoss", "kwargs": loss}, "weight": 1.0}}},
        },
        "optimizer": {"key": "AdamW", "kwargs": {"lr": settings.peak_lr, "weight_decay": settings.weight_decay}},
        "scheduler": {"key": "OneCycleLR", "kwargs": cycle, "scheduling_step": 1},
    }
    box = DistillationBox(teacher, student, {"train": files}, config, device(), None, False, 1)

    def train(epoch: int) -> None:
        box.pre_epoch_process(epoch=epoch)
        for images, labels, extras in box.train_data_loader:
            box.post_forward_process(loss=box.forward_process(images.to(device()), labels.to(device()), extras))

    return train
