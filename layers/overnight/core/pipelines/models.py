from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Self

import yaml
from pydantic import model_validator

from overnight.kit.fields import Input


class StageKind(StrEnum):
    AGENT = "agent"
    CHECK = "check"
    MERGE = "merge"


class Stage(Input):
    name: str
    kind: StageKind
    instructions: str = ""
    writes: bool = False
    on_failed: str | None = None  # None: the stage itself

    @property
    def reviews(self) -> bool:
        return self.kind == StageKind.AGENT and not self.writes


class Pipeline(Input):
    """Stages in order. One that passes leads to the next."""

    name: str
    version: int
    stages: list[Stage]

    @model_validator(mode="after")
    def _ends_and_cannot_loop_for_free(self) -> Self:
        stages = {stage.name: stage for stage in self.stages}
        if len(stages) < len(self.stages):
            raise ValueError("two stages have one name")
        if [stage for stage in self.stages if stage.kind == StageKind.MERGE] != self.stages[-1:]:
            raise ValueError("the last stage, and no other, must be a merge")
        for stage in self.stages:
            # Attempts are counted at writing stages, so this bounds every loop.
            target = stages.get(stage.on_failed or stage.name)
            if target is None or not target.writes:
                raise ValueError(f"a failure of {stage.name} must lead to a stage that writes")
        return self

    def stage(self, name: str) -> Stage:
        return next(stage for stage in self.stages if stage.name == name)

    def after(self, stage: Stage) -> Stage:
        return self.stages[self.stages.index(stage) + 1]

    def after_failure_of(self, stage: Stage) -> Stage:
        return self.stage(stage.on_failed or stage.name)

    @property
    def first_to_judge(self) -> Stage:
        """Where a commit that has no evidence starts."""
        return self.after([stage for stage in self.stages if stage.writes][-1])


@cache
def default_pipeline() -> Pipeline:
    return Pipeline.model_validate(yaml.safe_load(Path(__file__).with_name("default.yaml").read_bytes()))
