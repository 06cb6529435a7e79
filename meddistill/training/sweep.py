"""Searching the params of a student or its control with Optuna: a full grid, or TPE for a given number of trials."""

from collections.abc import Callable
from typing import Any, TypeVar

import optuna

from meddistill.config.training import Control, Range, Student, Sweep
from meddistill.training.trained import Trained

Report = Callable[[dict[str, float]], None]
Settings = TypeVar("Settings", bound=Control)
Pruned = optuna.TrialPruned
TRIALS_BEFORE_PRUNING = 3


def search(
    student: Settings, sweep: Sweep, seed: int, train: Callable[[int, Settings, Report], Trained]
) -> tuple[Trained, Settings, list[dict[str, Any]]]:
    """The model with the best validation score, its settings, and a row for each trial.

    `train(number, settings, report)` calls `report` after each epoch, which raises Pruned to end a poor trial.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # A cosine schedule says little until its second half.
    median = optuna.pruners.MedianPruner(TRIALS_BEFORE_PRUNING, n_warmup_steps=student.epochs // 2)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=5),
        pruner=median if sweep.prune else optuna.pruners.NopPruner(),
    )
    fixed = sweep.grid()
    best: tuple[float, Trained, Settings, int] | None = None
    trials = []
    for number in range(sweep.trials or len(fixed)):
        trial = study.ask()
        values = fixed[number] if fixed else {key: _suggest(trial, key, sweep.space[key]) for key in sweep.space}
        settings, scores = student.trial(values), list[float]()

        def report(row: dict[str, float], trial: optuna.Trial = trial, scores: list[float] = scores) -> None:
            scores.append(row["val_score"])
            trial.report(scores[-1], len(scores))
            if len(scores) < student.epochs and trial.should_prune():
                raise Pruned

        try:
            trained = train(number, settings, report)
        except Pruned:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            trials.append({"values": values, "score": max(scores), "pruned": True})
            continue
        score = trained.record["val"]["score"]
        study.tell(trial, score)
        trials.append({"values": values, "score": score, "pruned": False})
        if best is None or score > best[0]:
            best = (score, trained, settings, number)
    assert best is not None, "the first trials are never pruned"
    return best[1], best[2], [row | {"chosen": number == best[3]} for number, row in enumerate(trials)]


def _suggest(trial: optuna.Trial, key: str, values: list[Any] | Range) -> Any:
    if isinstance(values, list):
        return values[trial.suggest_categorical(key, range(len(values)))]
    if Student.model_fields[key].annotation in (float, float | None):
        return trial.suggest_float(key, values.low, values.high, log=values.log)
    return trial.suggest_int(key, int(values.low), int(values.high), log=values.log)
