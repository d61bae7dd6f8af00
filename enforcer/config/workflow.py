"""`[workflow]`: which operations a run may perform, and in what order."""

from pydantic import BaseModel, ConfigDict, Field

MAX_STEPS = 200


class WorkflowSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    operations: list[str] | None = Field(default=None, max_length=MAX_STEPS)
    order: list[str] = Field(default=[], max_length=MAX_STEPS)
