"""The `meddistill` command. Each subcommand imports what it needs, so that `predict` starts at once."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from meddistill import study
from meddistill.errors import UserError, clean_exit
from meddistill.files import replacing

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

    create_study(folder, compose(data, recipe, assignments or []))
    print(f"Made a study in {folder}. Look over its params.yaml, then run `dvc repro` there.")


@app.command()
def audit(
    data: Annotated[str, typer.Argument(help=DATA_HELP)],
    out: Annotated[Path, typer.Option(help="The folder for manifest.csv and audit.html.")],
    assignments: Assignments = None,
) -> None:
    """Read, group and split DATA, and report on it. It needs no study."""
    from meddistill.data.scan import scan
    from meddistill.scaffold import compose

    params, cache = compose(data, None, assignments or []), out / study.CACHE
    listing = scan(params.data, params.ingest.layout, out, cache)

    from meddistill.data.audit import write_audit
    from meddistill.data.ingest import ingest
    from meddistill.data.manifest import COLUMNS, write_rows

    found = ingest(listing, params.ingest, params.intensity, out / "splits", cache)
    write_rows(found.manifest[COLUMNS], out / "manifest.csv")
    print(write_audit(found, params.intensity, out / "audit.html"), flush=True)
    found.raise_problems(out / "audit.html")
    print(f"Wrote {out / 'manifest.csv'} and {out / 'audit.html'}")


@app.command()
def run(jobs: Jobs = None) -> None:
    """Run this study as a Prefect flow, with independent stages side by side."""
    from meddistill.config.file import load

    load(study.PARAMS)
    from meddistill.flows.pipeline import pipeline

    pipeline(str(Path.cwd()), jobs)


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
    from meddistill.serving.predictor import Predictor
    from meddistill.serving.results import check_outputs, drawing, write_csv

    check_outputs(paths, out, explain)
    with _bundle(model) as folder:
        predictor = Predictor(folder)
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


@contextmanager
def _bundle(model: str) -> Iterator[Path]:
    if model.startswith("models:"):
        from meddistill.tracking.registry import fetched

        with fetched(model) as folder:
            yield folder
    else:
        yield Path(model)


def main() -> None:
    with clean_exit():
        app()
