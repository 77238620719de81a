"""Monitor's two passes over the training rows, once the encoder has chosen their columns."""

from dataclasses import replace

import numpy as np

from fastanom.features.encoder import Encoder
from fastanom.io.source import Source
from fastanom.kernels.arrays import Floats
from fastanom.kernels.monitor.records import Readings
from fastanom.methods.monitor.learning import Survey, learn
from fastanom.methods.monitor.model import SeriesScorer
from fastanom.methods.monitor.periods import Period, choose_cycle
from fastanom.methods.monitor.reader import Reader
from fastanom.methods.monitor.season import Cycle
from fastanom.methods.monitor.timeline import Timeline
from fastanom.methods.monitor.trend import log_units
from fastanom.methods.monitor.waits import Opening
from fastanom.methods.monitor.watch import Ending, lateness
from fastanom.model.protocols import Settings
from fastanom.model.scan import Mask
from fastanom.stats.thresholds import sample_size


def fit_series(
    source: Source,
    mask: Mask | None,
    encoder: Encoder,
    timeline: Timeline,
    period: Period,
    settings: Settings,
) -> tuple[Encoder, SeriesScorer, Floats, list[str]]:
    """Return the encoder with Monitor's own scales, the scorer, scores of new rows, and notes."""
    width, jobs = len(encoder.owners), settings.jobs
    reader = Reader(encoder, timeline, None, None, jobs)
    head, sample, counts = survey = Survey.of(reader.all_of(source, mask), width)
    cycle, notes = choose_cycle(period, timeline, head, sample, len(counts), width)
    if settings.prepare:
        encoder = _with_log_scales(encoder, sample, cycle)
    opening = Opening.of(sample.clock, cycle.step, timeline.second)

    reader = Reader(encoder, timeline, opening, reader.table.codes, jobs)
    wanted = sample_size(settings.alpha, width)
    forecaster, scores, last = learn(
        reader.all_of(source, mask), survey, cycle, width, wanted, jobs
    )
    labels = [[text or "" for text in reader.labels.get(at, ())] for at in range(len(counts))]
    offset = np.fmax.reduce(last.clock) - np.fmax.reduce(reader.latest)
    stopped = lateness(reader, forecaster.limits, 0.0, counts > 0, offset)[0]
    ending = Ending(last._replace(values=last.values[:, :width].copy()), labels, ~stopped)
    scorer = SeriesScorer(timeline, reader.table.codes.copy(), forecaster, opening, ending)
    return encoder, scorer, scores, notes


def _with_log_scales(encoder: Encoder, sample: Readings, cycle: Cycle) -> Encoder:
    """The sample's values are put on the new scales, in place."""
    columns, quantities = [*encoder.columns], encoder.quantities
    features = encoder.owners.searchsorted([own.column for own in quantities])
    units = log_units(sample, cycle, features).tolist()
    for quantity, feature, unit in zip(quantities, features, units, strict=True):
        columns[quantity.column] = scaled = replace(quantity, unit=unit)
        sample.values[:, feature] = scaled.encode(sample.values[:, feature])[0][0]
    return replace(encoder, columns=columns)
