"""The `meddistill` command. Each subcommand imports what it needs, so that `predict` starts at once."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meddistill import study
from meddistill.errors import UserError, clean_exit
from meddistill.files import check_replaceable, replacing
from meddistill.garbage import collect_rarely

if TYPE_CHECKING:
    from meddistill.serving.predictor import Predictor

app = typer.Typer(
    help="Distil a folder of medical images into a tiny, fast, explainable classifier. For research only.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a param.")]
Model = Annotated[str, typer.Argument(help="A bundle folder, or models:/NAME@ALIAS.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="Stages at once on a machine. Default: 2, or one a GPU.")]
Dask = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the stages on this Dask scheduler's workers.")]
DATA_HELP = "A folder of images, a label table, a MedMNIST .npz or medmnist:NAME."


@app.command()
def init(
    folder: Path,
    data: Annotated[str | None, typer.Option(help=f"{DATA_HELP} Default: the demo set.")] = None,
    recipe: Annotated[str | None, typer.Option(help="dcsnet, autoeus, teaching-assistant or emtkd.")] = None,
    assignments: Assignments = None,
) -> None:
    """Make a study in FOLDER."""
    from meddistill.scaffold import compose, create_study

    if reading := create_study(folder, compose(data, recipe, assignments or [])):
        print(f"The data is read from {reading}.")
    print(f"Made a study in {folder}. Look over its params.yaml, then run `dvc repro` there.")


@app.command()
def audit(
    data: Annotated[str, typer.Argument(help=DATA_HELP)],
    out: Annotated[Path, typer.Option(help="The folder for manifest.csv and audit.html.")],
    assignments: Assignments = None,
) -> None:
    """Read, group and split DATA, and report on it. It needs no study."""
    collect_rarely()
    from meddistill.data.extras import with_table_columns
    from meddistill.data.manifest import COLUMNS, write_rows
    from meddistill.data.scan import scan
    from meddistill.pages import discard
    from meddistill.scaffold import compose

    discard(out / "audit.html")
    params, cache = compose(data, None, assignments or []), out / study.CACHE
    check_replaceable(out / "manifest.csv", ",".join(COLUMNS))
    if params.data == str((out / "manifest.csv").resolve()):
        raise UserError(f"the audit would replace {data}. Give --out another folder.")
    (out / "manifest.csv").unlink(missing_ok=True)
    listing = scan(params.data, params.ingest, out, cache)

    from meddistill.data.audit import write_audit
    from meddistill.data.ingest import ingest
    from meddistill.data.ledger import open_ledger

    with open_ledger(out / study.HISTORY, out / "splits") as ledger:
        found = ingest(listing, params.ingest, params.intensity, ledger, cache)
    write_rows(with_table_columns(found.manifest[COLUMNS], listing), out / "manifest.csv")
    print(write_audit(found, params.intensity, out / "audit.html", listing.findings), flush=True)
    found.raise_problems(out / "audit.html")
    print(f"Wrote {out / 'manifest.csv'} and {out / 'audit.html'}")


@app.command()
def run(jobs: Jobs = None, dask: Dask = None) -> None:
    """Run this study as a Prefect flow, with independent stages side by side."""
    from meddistill.config.file import load

    load(study.PARAMS)
    from meddistill.flows.pipeline import pipeline

    pipeline(str(Path.cwd()), jobs, dask)


@app.command()
def schedule(
    cron: Annotated[str, typer.Option(help="When to run, in this machine's time zone, such as '0 2 * * *'.")],
    port: Port = 4200,
    jobs: Jobs = None,
    dask: Dask = None,
) -> None:
    """Run this study on a schedule, with a Prefect server of its own unless PREFECT_API_URL names one."""
    from meddistill.config.file import load
    from meddistill.flows.schedule import schedule

    schedule(Path.cwd(), load(study.PARAMS).name, cron, port, jobs, dask)


@app.command()
def ui(port: Port = 5000, browser: Annotated[bool, typer.Option(help="Open the page.")] = True) -> None:
    """Compare this study's models in the MLflow UI."""
    from meddistill.config.file import load
    from meddistill.tracking.ui import open_ui

    params = load(study.PARAMS)
    open_ui(params.name, params.metric, port, browser)


@app.command()
def predict(
    model: Model,
    paths: Annotated[list[Path], typer.Argument(help="Image files, volumes or folders.")],
    out: Annotated[Path | None, typer.Option(help="A CSV file. Default: standard output.")] = None,
    explain: Annotated[Path | None, typer.Option(help="A folder for Grad-CAM pictures.")] = None,
) -> None:
    """Classify images. A file that can't be read gets an `error` row, and the exit status is then 1."""
    from meddistill.serving.results import check_outputs, drawing, write_csv

    check_outputs(paths, out, explain)
    predictor = _open(model)
    predictions = predictor.predict(*paths)
    with ExitStack() as stack:
        file = sys.stdout
        if out:
            scratch = stack.enter_context(replacing(out))
            file = stack.enter_context(scratch.open("w", encoding="utf-8", errors="surrogateescape"))
        rows, errors = write_csv(
            drawing(predictions, explain) if explain else predictions, predictor.card.classes, file
        )
        if not rows:
            raise UserError(f"there is no image in {', '.join(map(str, paths))}.")
    if errors:
        sys.exit(f"Error: {errors} of {rows} could not be read. The `error` column says why.")


@app.command()
def serve(model: Model, port: Port = 8000) -> None:
    """Serve a web page and a JSON API on this machine. With an alias, it follows the alias."""
    import uvicorn

    from meddistill.servers import LOOPBACK, require_free
    from meddistill.serving.app import create_app

    require_free(port)
    if model.startswith("models:"):
        from meddistill.tracking.following import Follower

        web_app = create_app(Follower(model))
    else:
        predictor = _open(model)
        web_app = create_app(lambda: predictor)
    print(f"Open http://{LOOPBACK}:{port}/ and stop with Ctrl-C.", flush=True)
    uvicorn.run(web_app, host=LOOPBACK, port=port, log_level="warning")


@app.command()
def rollback() -> None:
    """Make the last champion the champion again."""
    from meddistill.config.file import load
    from meddistill.tracking.champion import roll_back

    name = load(study.PARAMS).name
    print(f"models:/{name}@champion is now version {roll_back(name)}.")


@app.command()
def promote(version: Annotated[int, typer.Argument(min=1, help="Its number in the registry.")]) -> None:
    """Make a registered version the champion."""
    from meddistill.config.file import load
    from meddistill.tracking.champion import promote_by_hand

    name = load(study.PARAMS).name
    promote_by_hand(name, str(version), "Made champion by `meddistill promote`.")
    print(f"models:/{name}@champion is now version {version}.")


def _open(model: str) -> "Predictor":
    if model.startswith("models:"):
        from meddistill.tracking.registry import open_model

        return open_model(model)
    from meddistill.serving.predictor import Predictor

    return Predictor(model)


def main() -> None:
    with clean_exit():
        app()
