from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.world import ApiError


def task(name, spec=""):
    return f"---\nmetadata: {{name: {name}}}\nspec:\n  objective: Do {name}\n" + (f"  {spec}\n" if spec else "")


def apply(world, text, **params):
    return world.admin.call("POST", "/apply", content=text.encode(), params={"filename": "t.yaml"} | params)


def test_applying_at_once_many_times_makes_each_ticket_once(world):
    world.project()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: apply(world, task("a") + task("b", "dependsOn: [a]")), range(4)))
    assert sorted(result["created"] for result in results) == [[], [], [], ["PAY-1", "PAY-2"]]
    assert {tuple(item["key"] for item in result["items"]) for result in results} == {("PAY-1", "PAY-2")}
    assert [item["state"] for item in results[0]["items"]] == ["ready", "ready"]


def test_applying_again_updates_what_has_not_started_and_says_what_it_left(world):
    world.project()
    apply(world, task("a") + task("b", "dependsOn: [a]"))
    world.settle()
    again = apply(world, task("a", "riskClass: high") + task("b", "riskClass: high"))
    assert [item["spec"]["risk_class"] for item in again["items"]] == ["low", "high"]
    assert (again["updated"], again["items"][1]["depends_on"]) == (["PAY-2"], [])
    assert again["warnings"] == ["t.yaml:3: spec: differs from PAY-1, which is in_progress and was left as it is"]


def test_a_dependency_can_be_an_earlier_files_task_or_a_key(world):
    world.project()
    apply(world, task("a") + task("b"))
    (ticket,) = apply(world, task("c", "dependsOn: [a, pay-2]"))["items"]
    assert [blocker["key"] for blocker in ticket["depends_on"]] == ["PAY-1", "PAY-2"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            "dependsOn: [frist]",
            "t.yaml:10: spec.dependsOn[0]: frist is neither a task's name nor a ticket's key. Did you mean first?",
        ),
        ("dependsOn: [second]", "t.yaml:10: spec.dependsOn: these tasks would wait for each other: second -> second"),
        (
            "dependsOn: [first]",
            "t.yaml:5: spec.dependsOn: these tasks would wait for each other: first -> second -> first",
        ),
        ("fleet: PYA", "t.yaml:10: spec.fleet: names no project. Did you mean PAY?"),
        ("repo: example.com/other", "t.yaml:10: spec.repo: is not the repository of a project"),
        ("acceptence: [x]", "t.yaml:10: spec.acceptence"),
    ],
)
def test_a_wrong_file_is_named_by_line_and_field_and_nothing_of_it_is_applied(world, spec, message):
    world.project()
    with pytest.raises(ApiError) as refused:
        apply(world, task("first", "dependsOn: [second]") + task("second", spec))
    assert refused.value.error["message"].startswith(message)
    assert refused.value.error["problems"][0]["file"] == "t.yaml"
    assert world.admin.get("/tickets")["items"] == []


def test_a_task_finds_its_project_by_key_or_any_address_of_its_repository(world):
    world.project()
    world.admin.post("/projects", key="OPS", repo="git@git.example.com:acme/ops.git")
    text = (
        task("a", "repo: git.example.com/Acme/ops")
        + task("b", "repo: git@git.example.com:acme/billing")
        + task("c", "fleet: ops")
    )
    assert apply(world, text)["created"] == ["OPS-1", "PAY-1", "OPS-2"]
    with pytest.raises(ApiError, match=r"could belong to PAY, OPS; name one with spec\.fleet or --project"):
        apply(world, task("d"))
    with pytest.raises(ApiError, match="differs from --project PAY"):
        apply(world, task("d", "fleet: OPS"), project="PAY")


def test_a_missing_key_and_a_limit_above_the_projects_are_warned_of(world):
    world.admin.post("/projects", key="PAY", repo="git@example.com:a/b")
    warnings = apply(world, task("a", "budget: {maxUsd: 50}"))["warnings"]
    assert "overnight credential add anthropic" in warnings[0]
    assert warnings[1] == "t.yaml:5: spec.budget.maxUsd: is above PAY's limit, so 20.00 applies"


def test_a_named_project_on_a_path_takes_a_task_for_the_repository_that_it_was_cloned_from(world):
    world.project()
    world.project("BIL")
    world.sql("update project set repo = '/src/billing' where key = 'BIL' returning id")
    assert apply(world, task("a", "repo: github.com/example/billing"), project="BIL")["created"] == ["BIL-1"]
    with pytest.raises(ApiError, match="correct it, or leave it out"):
        apply(world, task("b", "repo: git.example.com/acme/billing"), project="BIL")
