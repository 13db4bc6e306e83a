#!/bin/sh
# A Slurm prolog: checks the job's own GPUs, and drains the node only if the verdict is "fail".
# Slurm drains a node whose prolog exits with anything but 0, so every other path must exit 0.

: "${VITALSD:=/opt/vitalsd/bin/vitalsd}"
: "${SCONTROL:=scontrol}"
: "${CHECK_FLAGS:=}"     # for `vitalsd check`, such as --expect-gpus 8
: "${CHECK_SECONDS:=240}" # keep it below Slurm's PrologEpilogTimeout

export PATH=/usr/local/bin:/usr/bin:/bin # Slurm sets none

say() {
    echo "vitalsd prolog, job ${SLURM_JOB_ID:-}: $1" >&2
}

# Unset, CUDA_VISIBLE_DEVICES would mean every GPU, and so other jobs' too.
export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES:-${SLURM_JOB_GPUS:-}}"
export CUDA_DEVICE_ORDER=PCI_BUS_ID # the order of Slurm's numbers
case $CUDA_VISIBLE_DEVICES in
    "" | NoDevFiles) exit 0 ;;
esac
if [ -n "${CUDA_MPS_ACTIVE_THREAD_PERCENTAGE:-}" ]; then
    say "not checked: the job shares its GPU"
    exit 0
fi

# shellcheck disable=SC2086 # CHECK_FLAGS is a list of words
report=$(timeout --kill-after=10 "$CHECK_SECONDS" "$VITALSD" check --json $CHECK_FLAGS)
status=$?

# The status alone is not enough: Python also exits 1 when it cannot import vitalsd.
case $status:$report in
    0:*) exit 0 ;;
    '1:{"verdict": "fail"'*) ;;
    *)
        say "no verdict on the GPUs (status $status); the job goes ahead"
        exit 0
        ;;
esac

first=$(printf '%s\n' "$report" | grep -o '"device": "[^"]*", "probe": "[^"]*", "verdict": "fail"' |
    head -n 1 | awk -F '"' '{ print ": " $8 " on " $4 }')
reason="vitalsd check failed$first"
say "$reason: $report"
# Exiting 1 drains the node too, but leaves only "Prolog error" as the reason.
timeout 30 "$SCONTROL" update "NodeName=${SLURMD_NODENAME:-$(hostname -s)}" State=DRAIN "Reason=$reason"
exit 1
