"""Format 2 is that of release 0.3.0. It described only the columns that it transformed."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastanom.features.inputs import Inputs
from fastanom.features.marginal import Marginal, Population
from fastanom.features.quantities import Quantity
from fastanom.io.model_file import ModelFile
from fastanom.kernels.arrays import Matrix
from fastanom.methods.random_cut.shingles import shingle_inputs
from fastanom.migrations.format_1 import with_shingles

Stored = dict[str, Any]
_RARE = 0.01  # Only a lower chance set a floor.


def from_format_2(file: ModelFile) -> Stored:
    if "model" not in (records := file.as_stored()):  # A classifier has not changed.
        return records
    model, scorer = records["model"], records["scorer"]
    encoder, usual = model["encoder"], (model.get("profile") or {}).get("usual")
    stored = encoder["inputs"]
    inputs = Inputs.of_numbers(stored["names"], stored["array_width"])
    inputs = replace(inputs, numeric=stored["numeric"])
    size = len(scorer["trees"]["before"]) + 1 if file.kind == "random-cut-forest" else 1
    _floors_by_surprise(model["calibration"])
    if size == 1:
        encoder["columns"] = [*_columns(encoder, inputs.width, usual)]
        return records
    encoder |= {"inputs": shingle_inputs(inputs, size)}
    encoder["columns"] = [*_columns(encoder, inputs.width * size, None)]
    outer, calibration, scorer = with_shingles(inputs, encoder, model["calibration"], scorer)
    return {"model": model | {"encoder": outer, "calibration": calibration}, "scorer": scorer}


def _columns(encoder: Stored, width: int, usual: Matrix | None) -> Iterator[Quantity | Stored]:
    transforms = {own["column"]: own for own in encoder.pop("transforms")}
    placeholders = usual is not None and encoder["inputs"].get("placeholders")
    for at in range(width):
        own = transforms.get(at, {"record": "LogScale", "unit": 0.0})
        if own["record"] == "LogScale":
            low, high = (math.nan, math.nan) if usual is None else usual[1:, at].tolist()
            populations = [Population(1.0, low / 2 + high / 2, low, high)]
            if placeholders and placeholders[at]:  # It was counted among the blanks.
                share = float(encoder["blank_chances"][at])
                populations.insert(0, Population.of_one_value(placeholders[at], share))
            yield Quantity(at, Marginal(populations, [0.0] * 3), own["unit"])
        elif own["record"] == "Category":
            rows = own["rows"]
            alone = rows - int(own["counts"][own["counts"] > 1].sum())
            chance = min((alone + 1) / (rows + 1), _RARE / 2 if rows >= 20 and not alone else 1.0)
            yield own | {"new_chance": chance}
        else:
            yield own


def _floors_by_surprise(calibration: Stored) -> None:
    """The floors were a staircase over the chances of rare values. Each step becomes two points."""
    chances = calibration["chances"][calibration["chances"] < _RARE]
    steps = -np.log(np.append(chances, _RARE)[::-1])
    calibration["surprises"] = (steps[:, None] + [1e-10, 1e-9]).ravel()[1:]
    calibration["floors"] = calibration["floors"][len(chances) :: -1].repeat(2)[:-1]
