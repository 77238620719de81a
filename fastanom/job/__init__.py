"""The file job: data in; scores, flags, reasons and a summary out, in bounded memory."""

from fastanom.job.fitting import fit
from fastanom.job.scoring import score
from fastanom.job.summary import Summary

__all__ = ["Summary", "fit", "score"]
