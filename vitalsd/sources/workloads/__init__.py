"""The workloads source: segment files in, workloads out."""

from vitalsd.sources.workloads.source import WorkloadSource

__all__ = ["WorkloadSource"]
