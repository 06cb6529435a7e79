"""CSV cells that a spreadsheet shows as text and never runs."""

import re

# Plain numbers such as -1 are harmless. Leading apostrophes are matched so that guarding can be undone.
_FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?![\d.]*$))")


def guard(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
