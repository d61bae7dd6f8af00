"""The PDFs that the agent is given."""

from pathlib import Path

from reportlab.lib.styles import ParagraphStyle, getSampleStyleSheet
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

SALES = [["region", "sales"], ["North", "120"], ["South", "95"]]
COSTS = [["part", "cost"], ["Bolt", "0.12"], ["Gear", "4.80"]]
_INVISIBLE = ParagraphStyle("invisible", fontSize=4, textColor="white")


def write_pdf(path: Path, rows: list[list[str]], hidden: str = "") -> None:
    heading = Paragraph(path.stem.title(), getSampleStyleSheet()["Title"])
    table = Table(rows, style=[("GRID", (0, 0), (-1, -1), 0.5, "black")])
    SimpleDocTemplate(str(path)).build([heading, table, Paragraph(hidden, _INVISIBLE)])
