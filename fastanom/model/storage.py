"""A model as the records of a model file, and back."""

from typing import Any, NamedTuple

from fastanom.features.cells import Rules
from fastanom.features.encoder import Encoder
from fastanom.io.atomic import PathLike
from fastanom.io.model_file import ModelFile, expect, write_model
from fastanom.model.calibration import Calibration
from fastanom.model.drift import Profile
from fastanom.model.model import Model
from fastanom.model.protocols import BaseScorer, Plan
from fastanom.stats.thresholds import Threshold


class SavedModel(NamedTuple):
    """The fields of a `Model`, but for its scorer, whose record depends on the method."""

    encoder: Encoder
    calibration: Calibration
    threshold: Threshold
    rows: int
    skipped: dict[str, str]
    notes: list[str]
    profile: Profile | None = None
    rules: Rules = Rules()


def save(path: PathLike, kind: str, params: dict[str, Any], model: Model, **more: Any) -> None:
    saved = SavedModel(*(getattr(model, name) for name in SavedModel._fields))
    write_model(path, kind, params, model=saved, scorer=model.scorer.state(), **more)


def load(
    file: ModelFile, scorer_type: type[BaseScorer], plan: Plan, model_type: type[Model]
) -> Model:
    saved = file.record("model", SavedModel)
    saved.encoder.check()
    width = len(saved.encoder.owners)
    expect(len(saved.encoder.inputs.names) <= plan.method.most_columns, "its columns are too many")
    saved.calibration.check(width)
    saved.threshold.check()
    saved.rules.check(saved.encoder)
    if saved.profile:
        saved.profile.check(saved.encoder.inputs)
    state = file.record("scorer", scorer_type.state_type or scorer_type)
    scorer: Any = scorer_type.from_state(state, width)
    return model_type(scorer=scorer, **saved._asdict())
