"""MMEngine's runner, made to spread an evaluation over processes with or without GPUs."""

from __future__ import annotations

import os
import subprocess
from datetime import timedelta
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner
from torch import nn

# The launcher's variables for the rank, the number of processes, and the rank on this machine.
_VARIABLES = {
    'pytorch': ('RANK', 'WORLD_SIZE', 'LOCAL_RANK'),
    'slurm': ('SLURM_PROCID', 'SLURM_NTASKS', 'SLURM_LOCALID'),
    'mpi': ('OMPI_COMM_WORLD_RANK', 'OMPI_COMM_WORLD_SIZE', 'OMPI_COMM_WORLD_LOCAL_RANK'),
}


def _join(launcher: str) -> None:
    """MMEngine's launchers all select a CUDA device. Evaluation exchanges no tensors, so gloo serves
    everywhere, and its wait can be long enough for one process to finish far behind the others."""
    rank, size, local = (int(os.environ[name]) for name in _VARIABLES[launcher])
    if torch.cuda.is_available():
        local %= torch.cuda.device_count()  # processes may share a GPU, or each see only its own
        torch.cuda.set_device(local)
    os.environ['LOCAL_RANK'] = str(local)  # MMEngine takes it for the number of the GPU
    os.environ.setdefault('MASTER_PORT', '29500')
    if launcher == 'slurm' and 'MASTER_ADDR' not in os.environ:
        hosts = ['scontrol', 'show', 'hostnames', os.environ['SLURM_NODELIST']]
        os.environ['MASTER_ADDR'] = subprocess.check_output(hosts, text=True).split()[0]
    torch.distributed.init_process_group(
        'gloo', rank=rank, world_size=size, timeout=timedelta(days=7)
    )


class EvaluationRunner(Runner):
    @classmethod
    def from_cfg(cls, cfg: Any) -> Runner:
        """The config is saved without yapf's formatting, which takes a tenth of a short run."""
        object.__setattr__(cfg, '_format_python_code', False)
        return super().from_cfg(cfg)

    def setup_env(self, env_cfg: dict) -> None:
        if self.distributed and not torch.distributed.is_initialized():
            _join(self.launcher)
        super().setup_env(env_cfg)

    def test(self) -> dict:
        metrics = super().test()
        if self.distributed:  # left to the interpreter's exit, gloo's threads can abort the process
            torch.distributed.barrier()
            torch.distributed.destroy_process_group()
        return metrics

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        """Each process has its own whole model; there are no gradients to share."""
        return revert_sync_batchnorm(model.to(get_device()))

    def _log_env(self, env_cfg: dict) -> None:
        """Skipped: it calls compilers for their versions, which takes longer than a short run."""
