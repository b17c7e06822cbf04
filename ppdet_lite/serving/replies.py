"""The JSON that `/predict` answers with."""

from __future__ import annotations

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from ppdet_lite.columns import MASKS
from ppdet_lite.tasks import Result

Score = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]


class Detection(BaseModel):
    """It also has each column that the model predicts, such as `mask`."""

    model_config = ConfigDict(extra="allow")

    box: list[float] = Field(description="x1, y1, x2, y2 in the pixels of the upright image")
    score: float
    label: int
    name: str


class Reply(BaseModel):
    detections: list[Detection] = Field(description="The best first")
    width: int
    height: int

    @classmethod
    def of(cls, result: Result) -> Reply:
        columns = {name: one.to_json() for name, one in result.detections.extra.items()}
        if MASKS in columns:
            columns["mask"] = columns.pop(MASKS)
        columns |= {"box": result.boxes.tolist(), "score": result.scores.tolist()}
        columns |= {"label": result.labels.tolist(), "name": result.names}
        rows = zip(*columns.values(), strict=True)
        detections = [Detection(**dict(zip(columns, row, strict=True))) for row in rows]
        return cls(detections=detections, width=result.image.shape[1], height=result.image.shape[0])
