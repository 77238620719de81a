"""Puts compiled kernels in the wheel: `HATCH_BUILD_HOOKS_ENABLE=1 pip wheel --no-deps .`"""

import os
import platform
import runpy
import subprocess
import sys
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PrebuiltKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if platform.machine().lower() not in ("x86_64", "amd64"):
            raise RuntimeError("Kernels are prebuilt for x86-64 only. Use `fastanom warmup` here.")
        target = runpy.run_path(os.path.join(self.root, "fastanom/kernels/target.py"))
        self.folder = tempfile.TemporaryDirectory()
        plain = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA_")}
        for settings in target["PORTABLE"].values():
            environment = plain | settings | {"FASTANOM_CACHE_DIR": self.folder.name}
            warmup = [sys.executable, "-m", "fastanom", "warmup"]
            subprocess.run(warmup, cwd=self.root, env=environment, check=True)
        build_data["force_include"][self.folder.name] = "fastanom/kernels/prebuilt"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
