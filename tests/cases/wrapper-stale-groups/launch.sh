#!/bin/sh
# Usage: launch.sh JOB_DIR PRESET. A requeued job goes on from its newest checkpoint.
set -eu
job_dir=$1
set -- --job-dir "$job_dir" --preset "$2"
newest=
for file in "$job_dir"/iter_*.pt; do
    if [ -f "$file" ]; then newest=$file; fi
done
if [ -n "$newest" ]; then set -- "$@" --checkpoint "$newest"; fi
OMP_NUM_THREADS=1 python "$(dirname "$0")/train.py" "$@" >>"$job_dir/job.log" 2>&1
echo "finished" >>"$job_dir/job.log"
