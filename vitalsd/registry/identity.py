"""Which workload this process belongs to, its rank, and whether it leads that rank."""

import os
import time

from vitalsd.registry import ancestry, gate, ranks
from vitalsd.registry.lines import printable
from vitalsd.registry.names import MAX_NAME_CHARS

RUN_VARIABLE = gate.RUN_VARIABLE
WORKLOAD_VARIABLE = "VITALSD_WORKLOAD"
PARENT_VARIABLE = "VITALSD_PARENT"  # what a recording process hands to its children

_importer = os.getpid()  # forked children keep it, and so share a run before anyone has recorded
_ranks_at_fork: tuple[int | None, int | None] | None = None


def after_fork() -> None:
    global _ranks_at_fork
    _ranks_at_fork = (ranks.declared(), ranks.distributed())


def tidy(text: str) -> str:
    return printable(text)[:MAX_NAME_CHARS]


def _variable(name: str) -> str:
    return tidy(os.environ.get(name, ""))


def declared_name() -> str:
    """The workload's name, if the environment gives one."""
    job = _variable("SLURM_JOB_ID")
    return _variable(WORKLOAD_VARIABLE) or (job and (_variable("SLURM_JOB_NAME") or f"slurm-{job}"))


class _Parent:
    """What the nearest recording ancestor handed down. All empty if there is none."""

    def __init__(self) -> None:
        fields = os.environ.get(PARENT_VARIABLE, "").split("\t")
        pid, self.name, self.run, declared, joined = fields if len(fields) == 5 else [""] * 5
        self.is_self = pid == str(os.getpid())  # a lead, before an exec
        self.ranks = (ranks.number(declared), ranks.number(joined))


class Identity:
    """Fixed at the first recording, except that torch.distributed may come up later."""

    def __init__(self) -> None:
        parent = _Parent()
        self._declared = ranks.declared()
        self._joined: int | None = None
        workload, job = _variable(WORKLOAD_VARIABLE), _variable("SLURM_JOB_ID")
        step, restart = _variable("SLURM_STEP_ID"), _variable("SLURM_RESTART_COUNT") or "0"
        self.run = (
            _variable(RUN_VARIABLE)
            or workload
            or (job and f"slurm/{job}/{step}/{restart}")
            or self._run_by_ancestry(parent)
        )
        self.name = declared_name() or (
            parent.name if parent.run == self.run else tidy(ranks.script())
        )
        self.fields = {
            "workload": self.name,
            "run": self.run,
            "pid": str(os.getpid()),
            "started_ns": str(time.time_ns()),
            "slurm_job": job,
            "pod": _variable("HOSTNAME") if "KUBERNETES_SERVICE_HOST" in os.environ else "",
        }
        self._parent_ranks = _ranks_at_fork
        if self._parent_ranks is None and parent.run == self.run and not parent.is_self:
            self._parent_ranks = parent.ranks
        if self._parent_ranks is None and ancestry.multiprocessing_parent():
            self._parent_ranks = (ranks.declared(ancestry.first_environment(os.getpid())), None)

    def _run_by_ancestry(self, parent: _Parent) -> str:
        if parent.run and parent.ranks[0] == self._declared:  # no launcher came between us
            return parent.run
        pid, starter = _importer, ancestry.multiprocessing_parent()
        if starter and (pid == os.getpid() or starter != os.getppid()):  # spawn or forkserver
            pid = starter
        launcher = ancestry.launcher_of(pid)
        return parent.run if launcher == pid and parent.run else ancestry.token(launcher)

    def notice_distributed(self) -> bool:
        """Whether torch.distributed has come up since the last look. Its rank then stays."""
        if self._joined is not None:
            return False
        self._joined = ranks.distributed()
        return self._joined is not None

    def standing(self) -> tuple[int, bool]:
        """The rank, and whether this process leads it.

        A child only helps its parent's rank, unless it was given a rank of its own or brought
        torch.distributed up itself.
        """
        joined, lead = self._joined, True
        if self._parent_ranks:
            parent_declared, parent_joined = self._parent_ranks
            inherited_group = _ranks_at_fork is not None and parent_joined is not None
            lead = self._declared != parent_declared or (joined is not None and not inherited_group)
            if not lead:
                joined = parent_joined
        rank = joined if joined is not None else self._declared or 0
        return rank, lead and not ranks.never_leads()

    def hand_down(self, lead: bool) -> None:
        joined = self._joined
        if joined is None and self._parent_ranks and self._parent_ranks[0] == self._declared:
            joined = self._parent_ranks[1]
        handed = (os.getpid() if lead else "", self.name, self.run, self._declared, joined)
        os.environ[PARENT_VARIABLE] = "\t".join(map(str, handed))
