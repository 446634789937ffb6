"""A report or a summary, as its reader sees it."""

import io
import re
from html import unescape

from rich.console import Console

from skmeans_node.cli.summary import print_model


def summary_of(model):
    text = io.StringIO()
    print_model(Console(file=text, soft_wrap=True, markup=False, color_system=None, width=200), model)
    return text.getvalue()


def section_of(page, name):
    return re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def text_of(html):
    return " ".join(unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", html, flags=re.DOTALL)).split())


def table_of(page, section):
    """The cells of each row, by its title."""
    rows = re.findall(r"<tr[^>]*><th>([^<]+)</th>(.*?)</tr>", section_of(page, section), re.DOTALL)
    return {unescape(title): list(map(text_of, re.findall(r"<td.*?</td>", cells, re.DOTALL))) for title, cells in rows}


def number(cell):
    return float(cell.replace(",", "").removesuffix("%"))
