#!/usr/bin/env bash
# Runs one radioray command on a Ray cluster that fills a Slurm allocation:
#   sbatch --nodes=8 infra/slurm.sh sweep /data/2024 --out /scratch/runs/2024
# Submit from the environment that has radioray. A job that is requeued, or submitted again, resumes.
#SBATCH --job-name=radioray
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

# The token keeps the machine's other users out of this cluster.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
# Ray's sockets lie under RAY_TMPDIR, whose path must be short.
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR=/tmp/ray$SLURM_JOB_ID

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address_of() { python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$1"; }
head_ip=$(address_of "${nodes[0]}")
port=$((20000 + SLURM_JOB_ID % 10000))

# Each node is a step of this job, so Slurm ends it with the job. `ray stop` would end other users' Ray too.
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
start_node() {
    srun --nodes=1 --ntasks=1 --nodelist="$1" --cpu-bind=none \
        ray start --block --node-ip-address="$(address_of "$1")" --object-store-memory=1073741824 "${@:2}" &
}

wait_for_nodes() {
    python - "$head_ip:$port" "$1" <<'PYTHON'
import socket, sys, time
import ray

address, count = sys.argv[1], int(sys.argv[2])
for _ in range(300):
    try:
        socket.create_connection(address.split(":")).close()
        with ray.init(address, logging_level="ERROR"):
            if sum(node["Alive"] for node in ray.nodes()) >= count:
                sys.exit()
    except OSError:
        pass
    time.sleep(1)
sys.exit(f"{count} Ray nodes did not start")
PYTHON
}

start_node "${nodes[0]}" --head --port="$port" --include-dashboard=false
wait_for_nodes 1
for node in "${nodes[@]:1}"; do
    start_node "$node" --address="$head_ip:$port"
done
wait_for_nodes "${#nodes[@]}"

RAY_ADDRESS=$head_ip:$port radioray "$@"
