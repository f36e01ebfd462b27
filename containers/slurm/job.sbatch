#!/usr/bin/env bash
# One job of either level. submit.sh calls it, and so can you: sbatch --mem=4G job.sbatch INPUT OUTPUT LEVEL [options]
# It asks for no memory itself, because sbatch would refuse a --mem-per-cpu beside that.
#SBATCH --job-name=brainode
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=1
#SBATCH --time=0:30:00
set -euo pipefail

input=$(realpath "$1")
output=$(realpath -m "$2")
shift 2

app=(bids-brainode)
if [[ -n ${IMAGE:-} ]]; then
    mkdir -p "$output"
    # The folders keep their paths inside, so that the provenance names the real ones.
    app=(singularity run --cleanenv --containall --bind "$input:$input:ro" --bind "$output")
    # --cleanenv would hide the grant, and where Slurm does not confine jobs the app would take the whole node.
    export {APPTAINER,SINGULARITY}ENV_SLURM_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"
    if [[ -n ${SLURM_JOB_GPUS:-} ]]; then
        export {APPTAINER,SINGULARITY}ENV_CUDA_VISIBLE_DEVICES="$CUDA_VISIBLE_DEVICES"
        app+=(--nv)
    fi
    app+=("$IMAGE")
fi

if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
    read -ra labels < <(sed -n "${SLURM_ARRAY_TASK_ID}p" "$TASKS")
    set -- "$@" --participant-label "${labels[@]}"
fi

# Without --nprocs, the app takes the cores that this job was granted.
exec "${app[@]}" "$input" "$output" "$@"
