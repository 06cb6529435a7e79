"""Combining several teachers: weights by confidence, and attention over their features."""

import torch
from torch import Tensor, nn

from meddistill.config.training import Training
from meddistill.data.dataset import Dataset
from meddistill.training.batches import Batch, Shuffled
from meddistill.training.job import Job
from meddistill.training.loop import Course, Watch, fit
from meddistill.training.losses import label_loss
from meddistill.training.stepper import Stepper

WIDTH = 64
FITTING = Training(epochs=3, min_steps=600, batch_size=64, lr=1e-3)


def teacher_weights(logits: Tensor, tau: float) -> Tensor:
    """…×teachers×classes to …×teachers: a softmax over each teacher's top probability, divided by tau."""
    return (logits.softmax(-1).amax(-1) / tau).softmax(-1)


class _Aggregator(nn.Module):
    """Its own task too: a head on its output learns the labels."""

    features: Tensor
    labels: Tensor
    class_weights: Tensor

    def __init__(self, features: Tensor, data: Dataset) -> None:
        super().__init__()
        # Flat, as `place` would reorder a buffer of four or five dimensions.
        self.register_buffer("features", features.flatten(2), persistent=False)
        self.cells, teachers, width = features.shape[2:]
        self.register_buffer("labels", torch.tensor(data.labels), persistent=False)
        self.register_buffer("class_weights", torch.tensor(data.class_weights), persistent=False)
        # Each teacher's features lie in a space of their own.
        self.embeddings = nn.ModuleList(nn.Linear(width, WIDTH) for _ in range(teachers))
        self.attention = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, batch_first=True, norm_first=True)
        self.head = nn.Linear(WIDTH, len(data.classes))

    def combine(self, features: Tensor) -> Tensor:
        """From N flat views, each cell's features: N×cells×WIDTH."""
        own = features.float().view(len(features) * self.cells, -1).chunk(len(self.embeddings), dim=1)
        tokens = torch.stack([embed(part) for embed, part in zip(self.embeddings, own, strict=True)], 1)
        return self.attention(tokens).mean(1).unflatten(0, (len(features), -1))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.head(self.combine(self.features[batch.rows, batch.views]).mean(1))
        return {"labels": label_loss(logits, self.labels[batch.rows], self.class_weights)}


def aggregate(job: Job, features: Tensor) -> Tensor:
    """Fit the aggregator on rows×views×cells×teachers×K, then freeze it. Returns rows×views×cells×WIDTH."""
    torch.manual_seed(job.seed)
    aggregator = _Aggregator(features, job.data)
    rows = job.open_rows([])
    labelled = job.data.labelled(rows)
    plan = Shuffled(job.mixed(labelled, labelled[:0]), FITTING, job.seed, features.shape[1])
    fit(Stepper(aggregator, FITTING), Course(plan, None, FITTING, job.seed), Watch("Fitting the aggregator"))
    aggregator.eval()
    with torch.no_grad():
        outputs = [aggregator.combine(part) for part in aggregator.features.flatten(0, 1).split(FITTING.batch_size)]
    pooled = torch.cat(outputs).view(*features.shape[:3], WIDTH).cpu()
    pooled = pooled - pooled[rows].mean((0, 1, 2))
    return pooled / pooled[rows].square().mean().sqrt()
