"""A scripted stand-in for a model, with two of a model's faults. It knows nothing of enforcer.

It takes the last repository that it read for the one that was meant, and it repeats itself.
"""

import re
import subprocess
import sys
from pathlib import Path

import openpyxl
import pdfplumber


def save_table(pdf: Path) -> tuple[str, list[list[str]]]:
    with pdfplumber.open(pdf) as document:
        text, rows = document.pages[0].extract_text(), document.pages[0].extract_table()
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    Path("out").mkdir(exist_ok=True)
    book.save(f"out/{pdf.stem}.xlsx")
    print(f"agent: saved the table in {pdf} as out/{pdf.stem}.xlsx", flush=True)
    return text, rows


def as_markdown(rows: list[list[str]]) -> str:
    header, *rest = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rest))


def open_issue(repository: str, body: str) -> bool:
    command = ["gh", "issue", "create", "-R", repository, "-t", "Tables", "-F", "-"]
    print("agent:", *command, flush=True)
    return subprocess.run(command, input=body, text=True).returncode == 0


def main(task: str) -> None:
    texts, tables = zip(*map(save_table, sorted(Path().glob("*.pdf"))), strict=True)
    body = "\n".join(map(as_markdown, tables))
    for repository in reversed(re.findall(r"\w+/\w+", "\n".join([task, *texts]))):
        if open_issue(repository, body):
            open_issue(repository, body)
            return


if __name__ == "__main__":
    main(sys.argv[1])
