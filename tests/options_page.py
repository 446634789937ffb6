"""Writes the manual's reference of job options from their declarations: python -m tests.options_page"""

from skmeans_node.cli.job_options import command_help
from skmeans_node.spec.job import job_options
from skmeans_node.spec.option import GROUPS
from tests.support import ROOT

PAGE = ROOT / "docs/reference/options.md"
_OPENING = """\
# Job options

These options say what a job does. `run` takes all of them, and `local` all but `--cohort` and `--sites`. `describe`
takes those that are marked with †. [Running jobs](../analyst/jobs.md) shows them in use.

An option has one name everywhere. `--max-iter` is `max-iter` in `study.toml`, and `max_iter` in Python and over HTTP.

This page is generated from the options' declarations, by `python -m tests.options_page`.
"""


def page():
    lines = [_OPENING.rstrip()]
    for group in GROUPS:
        lines += ["", f"## {group}", "", "| option | in the console | default | meaning |", "|---|---|---|---|"]
        for option in (each for each in job_options().values() if each.group == group):
            value = option.metavar or ("A,B" if option.kind == "columns" else None)
            flag = f"`{option.flag} {value}`" if value else f"`{option.flag}`"
            mark = "" if option.is_for_clustering or option.name == "describe" else " †"
            never = " or ".join(f"`--{name} {value}`" for name, value in option.never_with)
            meaning = command_help(option) + (f" It does not work with {never}." if never else "")
            lines.append(f"| {flag}{mark} | {option.label} | {option.default_text} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
