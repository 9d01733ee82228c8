import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from overnight_contract.paths import DEFAULT_DENIED_PATHS, PathPattern, PathRules

PATTERN = TypeAdapter(PathPattern).validate_python
LETTERS = st.characters(exclude_characters="/\0") | st.sampled_from("\n\r *?[]\\!#.\udcff")
PATHS = st.lists(st.text(LETTERS, min_size=1).filter(lambda name: name not in (".", "..")), min_size=1).map("/".join)


@pytest.mark.parametrize(
    "path",
    ["docs/CODEOWNERS", ".GitHub/Workflows/ci.yml", ".github", ".github/workflows", ".ci/a\nb", "a\nb/Jenkinsfile"],
)
def test_denied_by_default(path):
    assert PathRules(denied=list(DEFAULT_DENIED_PATHS)).refused([path]) == {path: "is a denied path"}


def test_near_misses_are_allowed():
    paths = [".github/FUNDING.yml", "docs/.github/workflows/ci.yml", "CODEOWNERS.md", "CODEOWNERS\n", "src/.ci/run"]
    assert PathRules(denied=list(DEFAULT_DENIED_PATHS)).refused(paths) == {}


def test_denial_beats_write_paths_which_mind_case():
    rules = PathRules(denied=["*.sql"], writable=["src/**"])
    assert rules.refused(["src/a.py", "src/a.sql", "SRC/a.py"]) == {
        "src/a.sql": "is a denied path",
        "SRC/a.py": "is outside the ticket's write paths",
    }


def test_a_link_cannot_replace_a_folder_whose_name_is_escaped():
    assert list(PathRules(denied=[r"app/\[id\]/page.ts"]).refused(["app/[id]", "app/i"])) == ["app/[id]"]


@given(PATHS, st.sampled_from(["src", "/src/", "src/**"]))
def test_a_folder_covers_whatever_is_in_it_and_nothing_else(path, pattern):
    inside, outside = f"src/{path}", f"lib/{path}".replace("src", "x")
    assert list(PathRules(denied=[pattern]).refused([inside, outside])) == [inside]
    assert list(PathRules(writable=[pattern]).refused([inside, outside])) == [outside]


@pytest.mark.parametrize("pattern", ["", "!src", "#src", "../x", "a\nb", "src\\", "[z-a]", "[Z-a]", "/"])
def test_a_pattern_that_could_not_work_is_refused(pattern):
    with pytest.raises(ValidationError):
        PATTERN(pattern)


def test_patterns_as_people_type_them():
    assert [PATTERN(each) for each in (" ./src/** ", "設計\u3000書/")] == ["/src/**", "設計\u3000書/"]


@given(st.text("aZ/*?[]-!^\\. #", max_size=8), PATHS)
def test_an_accepted_pattern_judges_any_path(pattern, path):
    accepted = []
    with suppress(ValidationError):
        accepted = [PATTERN(pattern)]
    assert set(PathRules(denied=accepted, writable=accepted).refused([path])) <= {path}
    if accepted and re.fullmatch(r"[aZ]+", pattern):
        assert PathRules(denied=accepted).refused([f"{path}/{pattern}"])
