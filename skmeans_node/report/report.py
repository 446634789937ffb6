"""report.html: one offline page, built from the model alone, so it holds nothing that the model does not.

It is meant to be mailed, so it also withholds the profile of a cluster small enough to show a row.
Every name passes through `escape`, and the page forbids scripts and outside resources.
"""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from skmeans_node.report import charts, profile
from skmeans_node.report.disclosure import disclosures
from skmeans_node.spec.model import Model

SIGNATURE = "<footer>Made by skmeans"
_SMALLEST_SHOWN = 5
_MOST_CELLS = 20_000
_MOST_TRAITS = 150
_CLUSTERS_ACROSS = 10


def render_report(model: Model, own_rows: str | None = None) -> str:
    """With `own_rows`, a section that plots one site's rows, the page is marked private."""
    title = profile.headline(model)
    banner = '<p class="private">PRIVATE: this copy shows single rows of one site. Keep it at that site.</p>'
    how = f"Dataset {model.dataset} · {profile.site_names(model)} · privacy {model.privacy}"
    how += f" · sealed, split by {model.sealed.split}" if model.sealed else ""
    sections = [
        banner if own_rows else "",
        f'<h1>{escape(title)}</h1><p class="quiet">{escape(how)}</p>',
        *(f'<p class="note">{escape(note[:1].upper() + note[1:])}.</p>' for note in model.notes),
        _sizes(model),
        _profiles(model),
        own_rows or "",
        _choice_of_k(model),
        _convergence(model),
        _columns(model),
        "<h2>What this job revealed, and to whom</h2>",
        _words(pair for pair in disclosures(model) if not (own_rows and "this page" in pair[0])),
        f"{SIGNATURE}{f', job {escape(model.attestation.job)}' if model.attestation else ''}.</footer>",
    ]
    style = files("skmeans_node.report").joinpath("report.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>{'PRIVATE: ' if own_rows else ''}{escape(title)}</title><style>{style}</style></head>\n<body>\n"
        + "\n".join(filter(None, sections))
        + "\n</body></html>\n"
    )


def _table(kind: str, head: Sequence[str], rows: Iterable[str]) -> str:
    titles = "".join(f"<th>{escape(title)}</th>" for title in head)
    thead = f"<thead><tr>{titles}</tr></thead>" if head else ""
    return f'<div class="scroll"><table class="{kind}">{thead}<tbody>{"".join(rows)}</tbody></table></div>'


def _words(pairs: Iterable[tuple[str, str]]) -> str:
    return _table("words", (), (f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>" for name, text in pairs))


def _figure(chart: str, caption: str) -> str:
    return f"<figure><figcaption>{caption}</figcaption>{chart}</figure>"


def _sizes(model: Model) -> str:
    if model.sizes is None:
        return (
            "<h2>Cluster sizes</h2><p>The job did not ask for them, so they were not opened. With few clusters "
            "they can still be estimated, since the centres average out to the overall means.</p>"
        )
    total, largest = max(1, sum(model.sizes)), max(1, *model.sizes)
    rows = (
        f"<tr><th>Cluster {cluster}</th><td>{size:,}</td><td>{size / total:.1%}</td><td>"
        f'<div class="bar" style="width:{size / largest:.1%};background:{charts.cluster_color(cluster)}"></div>'
        "</td></tr>"
        for cluster, size in enumerate(model.sizes)
    )
    noised = '<p class="quiet">Counts include a little noise.</p>' if profile.about(model) else ""
    if model.guarantee:
        noised = f'<p class="quiet">{profile.noise_levels(model.guarantee)}</p>'
    return f"<h2>Cluster sizes</h2>{noised}{_table('sizes', ('', 'Rows', 'Share', ''), rows)}"


def _profiles(model: Model) -> str:
    every = profile.traits(model)
    traits = profile.most_telling(every, min(_MOST_TRAITS, _MOST_CELLS // len(model.centers)))
    shown = [size >= _SMALLEST_SHOWN for size in model.sizes or [_SMALLEST_SHOWN] * len(model.centers)]
    tables = []
    for first in range(0, len(shown), _CLUSTERS_ACROSS):
        block, rows = range(first, min(first + _CLUSTERS_ACROSS, len(shown))), []
        for trait in traits:
            cells = "".join(
                f'<td style="background:{charts.heat_color(trait.deviations[at])}">{trait.values[at]}</td>'
                if shown[at]
                else "<td>–</td>"
                for at in block
            )
            rows.append(f"<tr><th>{escape(trait.name)}</th><td>{trait.overall}</td>{cells}</tr>")
        tables.append(_table("heat", ["", "All rows", *(f"Cluster {at}" for at in block)], rows))
    legend = "".join(f'<span style="background:{charts.heat_color(z)}">{z:+}</span>' for z in (-2, -1, 1, 2))
    remarks = [
        f'Colour is the distance from the overall mean, in standard deviations: <span class="legend">{legend}</span>'
    ]
    if len(traits) < len(every):
        remarks.append(f"These are the {len(traits)} of {len(every):,} columns that set the clusters apart most.")
    if model.sizes is None and model.privacy == "exact":
        remarks.append("No noise was added and the sizes are hidden, so a centre may be that of very few rows.")
    if not all(shown):
        remarks.append(
            f"A cluster of fewer than {_SMALLEST_SHOWN} rows is left blank, since its centre would show them."
        )
    return (
        "<h2>What sets the clusters apart</h2>"
        "<p>Each cluster's average, in the data's own units. A category shows its share of the cluster.</p>"
        f'{"".join(tables)}<p class="quiet">{"<br>".join(remarks)}</p>'
    )


def _choice_of_k(model: Model) -> str:
    if len(model.scores) < 2:
        return ""
    ks, inertias = [score.k for score in model.scores], [score.inertia for score in model.scores]
    figures = _figure(
        charts.line_chart(ks, inertias, "number of clusters, k", "Inertia", model.k),
        "Inertia: the squared distances of the rows to their centres. It falls as k grows.",
    )
    if scored := {score.k: score.calinski_harabasz for score in model.scores if score.calinski_harabasz}:
        figures += _figure(
            charts.line_chart(list(scored), list(scored.values()), "number of clusters, k", "Score", model.k),
            "Calinski-Harabasz score: spread between clusters against spread within. Higher is better.",
        )
    rows = (
        f'<tr class="{"chosen" * (score.k == model.k)}"><th>{score.k}</th><td>{score.inertia:,.6g}</td>'
        f"<td>{profile.score(score.calinski_harabasz, 1)}</td><td>{profile.score(score.davies_bouldin, 2)}</td></tr>"
        for score in model.scores
    )
    at_edge = " That is an end of the range, so the data may have no clear number of groups." * (
        model.k in (ks[0], ks[-1])
    )
    return (
        f"<h2>How many clusters?</h2><p>Every k from {ks[0]} to {ks[-1]} was scored. This page shows "
        f"k = {model.k}, {'the smallest whose' if model.privacy == 'blurred' else 'whose'} Calinski-Harabasz score is "
        f"{'within the noise of ' * (model.privacy == 'blurred')}the best.{at_edge}</p>"
        f'<div class="charts">{figures}</div>'
        + _table("scores", ("k", "Inertia", "Calinski-Harabasz", "Davies-Bouldin (lower is better)"), rows)
    )


def _convergence(model: Model) -> str:
    if model.converged is None:
        return (
            f"<h2>Convergence</h2><p>The job ran a fixed {model.n_iter} iteration{'s' * (model.n_iter != 1)}. "
            "Whether and when the centres settled stayed hidden, as did the inertia.</p>"
        )
    ending = "settled" if model.converged else "were still moving"
    chart = charts.line_chart(range(1, len(model.history) + 1), model.history, "round", "Inertia")
    wobble = " Noise makes it wobble." if profile.about(model) else ""
    return (
        f"<h2>Convergence</h2><p>The centres {ending} after {model.n_iter} iteration{'s' * (model.n_iter != 1)}. "
        f"The whole job took {model.n_rounds} rounds.</p>"
        f'<div class="charts">{_figure(chart, f"Inertia in each round after the start.{wobble}")}</div>'
    )


def _columns(model: Model) -> str:
    pairs = [("Used", ", ".join(column.name for column in model.inputs))]
    gaps = ", ".join(f"{name} ({amount})" for name, amount in profile.imputed_shares(model).items())
    pairs.append(("Gaps filled with the mean", gaps or profile.no_gaps(model).capitalize()))
    if model.guarantee and model.guarantee.bounds:
        ranges = (f"{name} {low:g} to {high:g}" for name, (low, high) in model.guarantee.bounds.items())
        pairs.append(("Declared bounds", ", ".join(ranges)))
    pairs += [(f"Left out: {name}", reason[:1].upper() + reason[1:]) for name, reason in model.left_out.items()]
    return f"<h2>Columns</h2>{_words(pairs)}"
