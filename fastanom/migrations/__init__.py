"""Model files of earlier formats, rewritten in memory as the current one."""

import io
import zipfile

from fastanom.io.model_file import ModelFile, write_archive
from fastanom.migrations.format_1 import from_format_1
from fastanom.migrations.format_2 import from_format_2


def migrated(file: ModelFile) -> ModelFile:
    records = from_format_1(file) if file.version == 1 else from_format_2(file)
    write_archive(memory := io.BytesIO(), file.kind, file.params, records)
    return ModelFile(zipfile.ZipFile(memory))
