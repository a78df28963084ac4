"""Which loaders are installed here, and which GPUs each one's build can really use."""

import hashlib
import os
import subprocess
from collections.abc import Sequence

from loaders.hardware import Gpu, Hardware
from loaders.registry import LoaderSpec
from modules.environments.environment import Environment
from modules.environments.loaders import LoaderEnvironments
from modules.planning.gpus import variables_showing
from modules.planning.planner import Installation

GPU_TEST_SECONDS = 120


class Installations:
    def __init__(self, specs: Sequence[LoaderSpec], environments: LoaderEnvironments) -> None:
        self._specs, self._environments = specs, environments
        self._failures: dict[tuple[str, str], str] = {}

    def on(self, hardware: Hardware) -> dict[str, Installation]:
        missing = self._environments.missing()
        return {
            spec.id: Installation(missing[spec.id])
            if spec.id in missing
            else Installation(unusable_gpus=self._unusable_gpus(spec, hardware))
            for spec in self._specs
        }

    def _unusable_gpus(self, spec: LoaderSpec, hardware: Hardware) -> dict[str, str]:
        """A pass is kept on disk. A failure may be a busy card, so a restart forgets it."""
        if not spec.engine:
            return {}
        environment, unusable = self._environments.by_loader[spec.id], {}
        for gpu in hardware.gpus:
            key = hashlib.sha256(repr((gpu.id, gpu.name, hardware.cuda_version)).encode())
            passed = environment.folder / f"uses-gpu-{key.hexdigest()[:12]}"
            if passed.exists():
                continue
            known = self._failures.get((spec.id, gpu.id))
            if failure := known or _gpu_failure(environment, spec.engine.gpu_test, gpu):
                unusable[gpu.id] = self._failures[spec.id, gpu.id] = failure
            else:
                passed.touch()
        return unusable


def _gpu_failure(environment: Environment, test: str, gpu: Gpu) -> str | None:
    try:
        result = subprocess.run(
            [environment.python, "-I", "-c", test],
            env=os.environ | variables_showing((gpu,)),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=GPU_TEST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return "its test did not finish."
    if not result.returncode:
        return None
    causes = [line for line in result.stderr.splitlines() if "Error: " in line]
    cause = causes[-1].partition("Error: ")[2] if causes else f"exit status {result.returncode}"
    return f"{cause.strip().rstrip('.')[:200]}."
