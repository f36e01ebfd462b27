#!/usr/bin/env bash
# Run both levels in an image as a strict cluster would: as an ordinary user, with no network, no writable HOME,
# and a read-only image and input. The study is simulated inside the image, and everything is kept in WORK.
#
#   check-image.sh docker|singularity IMAGE WORK
set -euo pipefail

usage="usage: check-image.sh docker|singularity IMAGE WORK"
engine=${1:?$usage}
image=${2:?$usage}
work=$(realpath -m "${3:?$usage}")
people=8

fail() {
    echo "check-image.sh: $*" >&2
    exit 1
}

# contained PROGRAM [arguments], with $data at /data. The PROGRAM "entrypoint" is the image's own.
contained() {
    local program=$1 mounts=("$data" "$work/out:/out")
    shift
    if [[ $engine == singularity ]]; then
        local options=(--cleanenv --containall --no-home --net --network none "${mounts[@]/#/--bind=}")
        if [[ $program == entrypoint ]]; then
            singularity run "${options[@]}" "$image" "$@"
        else
            singularity exec "${options[@]}" "$image" "$program" "$@"
        fi
    else
        # This user has no name in the image, as with `--user "$(id -u)"`.
        local options=(--rm --user 54321:54321 --network none --read-only --tmpfs /tmp "${mounts[@]/#/--volume=}")
        [[ $program == entrypoint ]] || options+=(--entrypoint "$program")
        docker run "${options[@]}" "$image" "$@"
    fi
}

mkdir -p "$work"
# Finished runs are skipped, so an earlier check's folders would pass without running anything.
mkdir -m 777 "$work/study" "$work/out" || fail "give a new WORK folder"

data=$work/study:/data
contained bids-brainode-demo /data --simulate-only --controls $((people - 2)) --patients 2 >/dev/null
data=$work/study/fmriprep:/data:ro

# A pass means nothing unless the engine really took these away.
contained python -c '
import os, sys
faults = {
    "the user is root": os.getuid() == 0,
    "there is a network": len(open("/proc/net/route").readlines()) > 1,
    "HOME is writable": os.access(os.path.expanduser("~"), os.W_OK),
    "the image is writable": os.access(sys.prefix, os.W_OK),
    "the input is writable": os.access("/data", os.W_OK),
}
sys.exit(", ".join(fault for fault, found in faults.items() if found) or None)
' || fail "the container is not confined"

contained sh -c 'cd /usr/share/doc/bids-brainode && grep -q ^torch libraries.tsv &&
    ls NOTICE LICENSE MIT-Schaefer.txt CC-BY-NC-SA-3.0.txt' >/dev/null || fail "the image lacks its notices"

atlas=$(cd "$work/study/fmriprep" && echo sourcedata/*_dseg.nii.gz)
contained entrypoint /data /out participant --atlases "/data/$atlas"
contained entrypoint /data /out group

expect() {
    local found
    found=$(find "$work/out" -name "$2" -size +0 | wc -l)
    ((found == $1)) || fail "expected $1 of $2 in $work/out, but found $found"
}
expect $people 'sub-*_desc-reconstructed_relmat.tsv'
expect $people 'sub-*_desc-hyperedges_scores.tsv'
expect $people 'sub-*.html'
expect 1 '*_desc-participants_scores.tsv'
expect 1 'group.html'
# A figure that fails, for want of a font or a template, costs no exit code.
if grep -l Traceback "$work"/out/logs/*.log; then
    fail "these logs hold a traceback"
fi
echo "Both levels ran in $image. The report is $work/out/group.html."
