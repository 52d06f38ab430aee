#!/usr/bin/env bash
# Runs one radioray command on a Ray cluster that fills a Slurm allocation:
#   sbatch --nodes=8 infra/slurm.sh sweep /data/2024 --out /scratch/runs/2024
# Submit from the environment that has radioray. Near its time limit the job requeues itself, and then resumes.
#SBATCH --job-name=radioray
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60
set -euo pipefail

# A command that gets nowhere within the time limit is not run for ever.
most_requeues=20
requeue() { ((${SLURM_RESTART_COUNT:-0} < most_requeues)) && scontrol requeue "$SLURM_JOB_ID"; exit 1; }
trap requeue USR1
# Each node is a step of this job, so Slurm ends it with the job. `ray stop` would end other users' Ray too.
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT

# The token keeps the machine's other users out of this cluster.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
# Ray's sockets lie under RAY_TMPDIR, whose path must be short.
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_TMPDIR=/tmp/ray$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}
# Even with statistics off, Ray reports that they are, unless it is sent to a port where nothing listens.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:1
# Nothing is left to do when the job ends, so its nodes need not wait for their tasks.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
on_node() { srun --nodes=1 --ntasks=1 --nodelist="$1" --cpu-bind=none --overlap "${@:2}"; }
slurm_address() { sinfo --noheader --Node --nodes="$1" --format=%o | head -n 1; }

# A node's own name often resolves to 127.0.1.1, so take the address from which it reaches another node.
address_of() {
    on_node "$1" python -c '
import socket, sys
probe = socket.socket(type=socket.SOCK_DGRAM)
probe.connect((sys.argv[1], 9))  # Chooses a route, and sends nothing.
print(probe.getsockname()[0])' "$(slurm_address "$2")"
}

start_node() {
    on_node "$1" ray start --block --node-ip-address="$(address_of "$1" "$2")" \
        --object-store-memory=1073741824 "${@:3}"
}

wait_for_nodes() {
    python - "$head_ip" "$port" "$1" <<'PYTHON'
import socket, sys, time
import ray

host, port, count = sys.argv[1:]
for _ in range(300):
    try:
        socket.create_connection((host, port)).close()
        with ray.init(f"{host}:{port}", logging_level="ERROR"):
            if sum(node["Alive"] for node in ray.nodes()) >= int(count):
                sys.exit()
    except OSError:
        pass
    time.sleep(1)
sys.exit(f"{count} Ray nodes did not start")
PYTHON
}

head_ip=$(address_of "${nodes[0]}" "${nodes[-1]}")
port=$((20000 + SLURM_JOB_ID % 10000))
start_node "${nodes[0]}" "${nodes[-1]}" --head --port="$port" --include-dashboard=false &
wait_for_nodes 1
for node in "${nodes[@]:1}"; do
    start_node "$node" "${nodes[0]}" --address="$head_ip:$port" &
done
wait_for_nodes "${#nodes[@]}"

# In the background, since bash runs no trap until a foreground command has ended.
RAY_ADDRESS=$head_ip:$port radioray "$@" &
wait $!
