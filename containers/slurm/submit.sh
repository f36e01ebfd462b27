#!/usr/bin/env bash
# Submit an array over participants, and a group job that starts once all of its tasks have succeeded.
# Prints the two job ids. Submitting again is cheap, because finished runs are skipped.
#
#   submit.sh INPUT OUTPUT [participant options] [-- group options]
#
#   IMAGE            a Singularity image (none: the bids-brainode on PATH)
#   PARTICIPANTS     a file with one label a line (every sub-* folder of INPUT)
#   JOBS             at most this many array tasks, which share the people (1000)
#   PARTICIPANT_JOB  sbatch options for the array, such as "--cpus-per-task=4 --mem=8G"
#   GROUP_JOB        sbatch options for the group job
set -euo pipefail

fail() {
    echo "submit.sh: $*" >&2
    exit 2
}

(($# >= 2)) || fail "usage: submit.sh INPUT OUTPUT [participant options] [-- group options]"
[[ -d $1 ]] || fail "INPUT $1 is not a folder"
input=$(realpath "$1")
output=$(realpath -m "$2")
shift 2
options=()
while (($#)) && [[ $1 != -- ]]; do
    # The app would add these labels to each task's own, so that every task would process those people.
    [[ $1 != --participant[-_]label* ]] || fail "choose people with PARTICIPANTS=FILE, not with $1"
    options+=("$1")
    shift
done
group_options=("${@:2}")

# Slurm's default MaxArraySize refuses more.
jobs=${JOBS:-1000}
[[ $jobs =~ ^[1-9][0-9]*$ ]] || fail "JOBS must be a whole number above 0, not $jobs"
[[ -z ${IMAGE:-} || -e $IMAGE ]] || fail "IMAGE $IMAGE does not exist"
[[ -z ${PARTICIPANTS:-} || -r $PARTICIPANTS ]] || fail "PARTICIPANTS $PARTICIPANTS cannot be read"

list_people() {
    if [[ -n ${PARTICIPANTS:-} ]]; then
        tr -s '[:space:]' '\n' <"$PARTICIPANTS"
        return
    fi
    # The places where the app looks for fMRIPrep's output, in its order.
    for root in "$input"/{derivatives/,}fmriprep{,/fmriprep} "$input"; do
        folders=("$root"/sub-*/)
        if [[ -d ${folders[0]} ]]; then
            basename -a "${folders[@]}"
            return
        fi
    done
}
labels=$(list_people | sed 's/^sub-//; /^$/d' | sort -u)
[[ -n $labels ]] || fail "found no participants in ${PARTICIPANTS:-$input}"
people=$(wc -l <<<"$labels")
((jobs <= people)) || jobs=$people

# Each task's people are fixed now, so that a dataset that grows while jobs wait cannot shift them.
logs=$(mktemp -d "$PWD/brainode-jobs-XXXX")
awk -v jobs="$jobs" '{ task[(NR - 1) % jobs] = task[(NR - 1) % jobs] " " $0 }
    END { for (n = 0; n < jobs; n++) print task[n] }' <<<"$labels" >"$logs/tasks.txt"

job=$(dirname "$(realpath "$0")")/job.sbatch
# Slurm's ways to ask for memory exclude each other, so the default is only for those who use none.
with_memory() {
    local in_environment=${SBATCH_MEM_PER_NODE:-}${SBATCH_MEM_PER_CPU:-}${SBATCH_MEM_PER_GPU:-}
    [[ -n $in_environment || $2 =~ --mem(-per-[cg]pu)?[=\ ] ]] || printf -- '--mem=%s ' "$1"
    printf '%s\n' "$2"
}
read -ra participant_job < <(with_memory 4G "${PARTICIPANT_JOB:-}")
read -ra group_job < <(with_memory 8G "${GROUP_JOB:-}")

array=$(TASKS=$logs/tasks.txt sbatch --parsable --export=ALL --array="1-$jobs" --output="$logs/participant-%a.log" \
    "${participant_job[@]}" "$job" "$input" "$output" participant "${options[@]}")
# With several clusters, sbatch prints "id;cluster".
array=${array%%;*}
# A group analysis that lacks some people is a different result, so a failed task cancels it.
group=$(sbatch --parsable --export=ALL --dependency="afterok:$array" --kill-on-invalid-dep=yes \
    --cpus-per-task=1 --time=2:00:00 --output="$logs/group.log" \
    "${group_job[@]}" "$job" "$input" "$output" group "${group_options[@]}")

echo "People: $people. Array tasks: $jobs. Logs: $logs" >&2
echo "$array ${group%%;*}"
