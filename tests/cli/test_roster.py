"""Making and changing a roster."""

import pytest

from skmeans_node.crypto.roster import Roster
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.settings.setup import create_next_key, create_site
from tests.support import skmeans

CARDS = [f"{name}/{name}.card" for name in "abcde"]


@pytest.fixture
def roster(tmp_path):
    for name in "abcdef":
        create_site(SiteFolder(tmp_path / name), name, None if name == "e" else f"{name}:1")

    def make(*arguments, ok=True):
        return skmeans("roster", *arguments, "--out", "roster.toml", cwd=tmp_path, ok=ok).output

    make.load = lambda: Roster.load(tmp_path / "roster.toml")
    return make


@pytest.mark.parametrize(
    ("cohorts", "cause"),
    [
        (["x=a,b,c", "all=a,b,c,d,e"], "give away the totals of d and e, since all - x = d + e"),
        (["x=a,b"], "--exposed a,b"),
        (["x=a,b,z"], "names z, which has no card"),
        (["x=a,b,b"], "each named once"),
        (["x=e,a,b"], "the first site of x, e, coordinates and so needs an address"),
        (["x=a,b,c", "x=c,d,e"], "given twice"),
        (["a,b,c"], "NAME=SITE"),
        (["St Mary=a,b,c"], "with no space"),
    ],
)
def test_cohorts_that_cannot_be_used_are_refused(roster, tmp_path, cohorts, cause):
    assert cause in roster(*CARDS, *(f"--cohort={cohort}" for cohort in cohorts), ok=False)
    assert not (tmp_path / "roster.toml").exists()


def test_a_node_refuses_unsafe_cohorts_that_were_written_by_hand(roster, tmp_path):
    roster(*CARDS, "--cohort", "x=a,b,c", "--cohort", "all=a,b,c,d,e", "--exposed", "d,e")
    safe = roster.load()
    edited = (tmp_path / "roster.toml").read_text().replace('exposed = [\n    "d",\n', "exposed = [\n")
    (tmp_path / "a/roster.toml").write_text(edited)
    assert "all - x = d + e" in skmeans("check", cwd=tmp_path / "a", ok=False).stderr
    assert safe.fingerprint != Roster(sites=safe.sites).fingerprint


def test_a_roster_is_changed_with_only_the_new_cards_and_the_old_one_is_kept(roster, tmp_path):
    roster(*CARDS, "--cohort", "x=a,b,c", "--cohort", "y=c,d,e", "--route", "star")
    old, new_key = roster.load(), create_next_key(SiteFolder(tmp_path / "b"))
    assert "Notice" not in roster("roster.toml", "f/f.card", "b/b.card")
    changed = roster.load()
    assert (changed.names, changed.cohorts, changed.route) == (list("abcdef"), old.cohorts, "star")
    assert changed.card("b").der == new_key.der
    assert [Roster.load(path).fingerprint for path in tmp_path.glob("roster.*.toml")] == [old.fingerprint]

    assert "the new y - the old y = f" in roster("roster.toml", "--cohort", "y=c,d,e,f")
    assert "the cohort x names a" in roster("roster.toml", "--remove", "a", ok=False)
    roster("roster.toml", "--remove", "a", "--cohort", "x=")
    assert (roster.load().names, list(roster.load().cohorts)) == (list("bcdef"), ["y"])
    assert "have the same name" in roster("roster.toml", "a/a.card", "a/a.card", ok=False)
