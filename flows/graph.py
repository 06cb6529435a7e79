"""The stage graph, read from dvc.yaml."""

from dvc.exceptions import DvcException
from dvc.repo import Repo

from meddistill.errors import UserError


def stage_graph(root: str) -> dict[str, list[str]]:
    """Each stage's name, with the stages whose outs it reads."""
    try:
        with Repo(root) as repo:
            graph = repo.index.graph
            # Data that the user tracks with `dvc add` appears as stages without a command.
            return {stage.name: [other.name for other in graph[stage] if other.cmd] for stage in graph if stage.cmd}
    except DvcException as error:
        raise UserError(f"DVC can't read the study in {root}: {error}") from error
