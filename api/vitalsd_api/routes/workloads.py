"""Workloads and their processes."""

from datetime import datetime

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from vitalsd.model.workloads import Process, State, Workload
from vitalsd_api.wire import Page, Paging, Problem, TheNode, moment, moment_if

router = APIRouter()


class ProcessItem(BaseModel):
    pid: int
    rank: int
    lead: bool
    state: State
    started_at: datetime = Field(description="Its first recording.")
    ended_at: datetime | None


class WorkloadItem(BaseModel):
    id: str
    name: str
    state: State
    user: str
    slurm_job: str | None
    pod: str | None
    started_at: datetime
    ended_at: datetime | None = Field(description="When its last process was found gone.")
    ranks: list[int]
    processes: list[ProcessItem] = Field(description="The live ones, and each rank's last lead.")


def _process(process: Process) -> ProcessItem:
    return ProcessItem(
        pid=process.pid,
        rank=process.rank,
        lead=process.lead,
        state=process.state,
        started_at=moment(process.started_at),
        ended_at=moment_if(process.ended_at),
    )


def _item(workload: Workload) -> WorkloadItem:
    return WorkloadItem(
        id=workload.id,
        name=workload.name,
        state=workload.state,
        user=workload.user,
        slurm_job=workload.slurm_job,
        pod=workload.pod,
        started_at=moment(workload.started_at),
        ended_at=moment_if(workload.ended_at),
        ranks=[rank.number for rank in workload.ranks],
        processes=[_process(process) for rank in workload.ranks for process in rank.processes],
    )


@router.get("/v1/workloads")
def list_workloads(node: TheNode, paging: Paging) -> Page[WorkloadItem]:
    return paging.page(((workload.id, workload) for workload in node.state.workloads), _item)


@router.get("/v1/workloads/{id}", responses={404: {"model": Problem}})
def get_workload(node: TheNode, id: str) -> WorkloadItem:
    for workload in node.state.workloads:
        if workload.id == id:
            return _item(workload)
    raise HTTPException(404, "no workload has this id; /v1/workloads lists them")
