"""A study's whole params.yaml, and the checks that span its sections."""

from graphlib import CycleError, TopologicalSorter
from typing import Literal, Self

from pydantic import Field, model_validator

from meddistill.config.data import Intensity, Preprocess
from meddistill.config.ingest import Ingest
from meddistill.config.section import Name, Section, Text
from meddistill.config.training import Augment, Metric, Privacy, SelectTeacher, Source, Student, Teacher

ALL_TEACHERS = "models/ranking"
BEST_TEACHERS = f"{ALL_TEACHERS}/best"
EACH = "each"
CONTROL_SUFFIX = "-control"
PRIVATE_STUDENTS = ("compact", "dcsnet", "autoeus", "cnn")


class Evaluate(Section):
    int8_max_drop: float | None = Field(0.005, ge=0, le=1)
    """Ship int8 unless it clearly costs more than this; null never does."""


class Explain(Section):
    per_class: int = Field(3, ge=1, le=20)
    """Heatmaps for each class."""
    errors: int = Field(6, ge=0, le=50)
    """Heatmaps for the most confident errors."""
    shap_evals: int = Field(300, ge=0, le=100_000)
    """Model calls for each SHAP picture; 0 draws none."""


class Params(Section):
    format: Literal[1] = 1
    name: Name = "meddistill"
    """The MLflow experiment and the registered model."""
    data: str | None = None
    """A folder, a label table, an .npz or medmnist:NAME; null is the demo set."""
    metric: Metric = "balanced_accuracy"
    """Decides every choice, on validation data."""
    seed: int = Field(0, ge=0, lt=2**31)
    target_domain: Text | None = None
    """Choose and score on this domain alone."""
    privacy: Privacy | None = None
    """For DP-SGD on the target domain, such as {epsilon: 8}."""
    intensity: Intensity = Intensity()
    ingest: Ingest = Ingest()
    preprocess: Preprocess = Preprocess()
    augment: Augment = Augment()
    teachers: dict[Name, Teacher] = Field(
        {
            # One takes gentle steps and one bold ones, as neither way wins on every set.
            "efficientnet": Teacher(model="efficientnet_b0.ra_in1k", lr=1e-3, mode="late"),
            "edgenext": Teacher(model="edgenext_xx_small.in1k", lr=2.5e-3, optimizer="muon"),
        },
        min_length=1,
    )
    select_teacher: SelectTeacher = SelectTeacher()
    sources: dict[Name, Source] = Field({"best": Source.model_validate({"from": BEST_TEACHERS})}, min_length=1)
    students: dict[Name, Student] = Field({"compact": Student()}, min_length=1)
    evaluate: Evaluate = Evaluate()
    explain: Explain = Explain()

    def assistants(self) -> set[str]:
        """The students that are also sources."""
        origins = {source.origin for source in self.sources.values()}
        return {name for name in self.students if f"models/students/{name}" in origins}

    def control_owner(self, student: str) -> str:
        """Students that are built and fitted alike share the control of the first of them."""
        control = self.students[student].control()
        return next(name for name, other in self.students.items() if other.control() == control)

    @model_validator(mode="after")
    def _sources_exist(self) -> Self:
        origins = [ALL_TEACHERS, BEST_TEACHERS, *(f"{ALL_TEACHERS}/{rank + 1}" for rank in range(len(self.teachers)))]
        origins += [f"models/teachers/{name}" for name in self.teachers]
        origins += [f"models/students/{name}" for name in self.students]
        for name, source in self.sources.items():
            if source.origin not in origins:
                raise ValueError(f"sources.{name}.from must be one of {', '.join(origins)}")
            if unknown := set(source.teachers) - set(self.teachers):
                raise ValueError(f"sources.{name}.teachers: `{unknown.pop()}` is not under `teachers`")
            if source.teachers and source.origin != ALL_TEACHERS:
                raise ValueError(f"sources.{name}.teachers needs `from: {ALL_TEACHERS}`")
        for name, student in self.students.items():
            if name.endswith(CONTROL_SUFFIX):
                raise ValueError(f"students.{name}: names that end in {CONTROL_SUFFIX} are kept for controls")
            if student.source not in self.sources:
                raise ValueError(f"students.{name}.source must be one of {', '.join(self.sources)}")
        chain = {f"models/students/{n}": [self.sources[s.source].origin] for n, s in self.students.items()}
        try:
            TopologicalSorter(chain).prepare()
        except CycleError as error:
            raise ValueError(f"students teach each other in a circle: {' > '.join(error.args[1])}") from error
        return self

    @model_validator(mode="after")
    def _privacy_holds(self) -> Self:
        if self.privacy is None:
            return self
        if self.target_domain is None:
            raise ValueError("privacy protects the target domain: set target_domain")
        for name, teacher in self.teachers.items():
            if {"target", self.target_domain} & set(teacher.domains) and EACH not in teacher.domains:
                raise ValueError(
                    f"teachers.{name}.domains: a teacher trains without noise, so with privacy on "
                    "it may not read the target domain"
                )
        if len(self.students) > 1 or any(student.sweep for student in self.students.values()):
            raise ValueError(
                "privacy allows one student and no sweep: choosing among several models that read "
                "the protected images would spend more than the stated epsilon"
            )
        if any(student.model not in PRIVATE_STUDENTS for student in self.students.values()):
            raise ValueError(f"privacy needs a student with a private form: {', '.join(PRIVATE_STUDENTS)}")
        if any(student.processes > 1 for student in self.students.values()):
            raise ValueError("a private student trains in one process: set its `processes` to 1")
        if self.preprocess.labels_per_class:
            raise ValueError(
                "privacy can't be combined with preprocess.labels_per_class: "
                "one patient would decide whose labels are hidden"
            )
        return self
