"""infra/slurm.sh under real Slurm, through a time limit and a resume: `python -m benchmarks.slurm`.

Needs root, and Debian's slurmctld, slurmd, slurm-client and munge. The two nodes are network namespaces,
joined by a veth pair. Each finds its own name at 127.0.1.1, as a Debian host does.
"""

import os
import re
import secrets
import tempfile
from pathlib import Path

import radioray
from tests.network import ROOT, Network, wait_until
from tests.sweeping.made_sweeps import linked, write_scan

ADDRESSES = {"n1": "10.77.0.1", "n2": "10.77.0.2"}
N_FILES = 40
CONFIG = """
ClusterName=drill
SlurmctldHost=n1
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=n[1-2] CPUs=2 RealMemory=8000
PartitionName=all Nodes=n[1-2] Default=YES State=UP
"""
# In the first allocation it stalls after a few files, so that the time limit finds the sweep unfinished.
SLOW_FLAGGER = """
import os, socket, time

def flag(frame):
    with open(os.environ["SLURM_SUBMIT_DIR"] + "/calls", "a+") as calls:
        print(os.environ.get("SLURM_RESTART_COUNT", 0), socket.gethostname(), file=calls, flush=True)
        calls.seek(0)
        stalls = "SLURM_RESTART_COUNT" not in os.environ and len(calls.readlines()) > 12
    time.sleep(3600 if stalls else 1)
    return frame.data > 2
"""


def on_node(folder, name, command):
    """A command that runs with the node's name and its own /etc/hosts."""
    lines = [f"{'127.0.1.1' if other == name else address} {other}" for other, address in ADDRESSES.items()]
    (hosts := folder / f"hosts-{name}").write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))
    script = f"hostname {name} && mount --bind {hosts} /etc/hosts && exec {command}"
    return "unshare", "--uts", "--mount", "sh", "-c", script


def start_slurm(folder, networks, env):
    first, second = networks.values()
    first.run("ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", second.pid)
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    (key := folder / "munge.key").write_bytes(secrets.token_bytes(128))
    files = [f"--{name}={folder}/munge.{name}" for name in ("socket", "pid-file", "seed-file", "log-file")]
    first.run("munged", "--force", f"--key-file={key}", *files)
    for name, network in networks.items():
        network.run("sh", "-c", f"ip addr add {ADDRESSES[name]}/24 dev wire && ip link set wire up")
        network.start(*on_node(folder, name, "slurmd -D 2>/dev/null"), env=env)
    first.start(*on_node(folder, "n1", "slurmctld -D 2>/dev/null"), env=env)


def drill(folder, networks):
    env = {"SLURM_CONF": str(folder / "slurm.conf")}

    def slurm(command):
        return networks["n1"].run(*on_node(folder, "n1", command), env=env, cwd=folder, status=None).stdout

    def has_state(state):
        return f"JobState={state}" in slurm("scontrol show job 1")

    start_slurm(folder, networks, env)
    linked(write_scan(folder / "scan.fil"), folder / "in", N_FILES)
    (folder / "slow.py").write_text(SLOW_FLAGGER)
    wait_until(lambda: slurm("sinfo -h -t idle -o %D").strip() == "2", "Slurm's nodes", every_s=2)
    sweep = "sweep in --out run --detector none --flagger slow:flag"
    slurm(f"sbatch --time={os.environ.get('MINUTES', 3)} {ROOT}/infra/slurm.sh {sweep}")
    wait_until(lambda: "Restarts=1" in slurm("scontrol show job 1"), "the time limit", 600, every_s=2)
    n_before = len(list(folder.glob("run/done/*")))
    wait_until(lambda: has_state("PENDING"), "the job to be queued again", every_s=2)
    slurm("scontrol update job=1 StartTime=now")
    wait_until(lambda: has_state("COMPLETED") or has_state("FAILED"), "the second allocation", 600, every_s=2)

    log, calls = (folder / "slurm-1.out").read_text(), (folder / "calls").read_text().splitlines()
    assert has_state("COMPLETED"), log
    assert radioray.Run(folder / "run").observations["status"].to_pylist() == ["done"] * N_FILES
    assert 0 < n_before == N_FILES - sum(call.startswith("1 ") for call in calls)
    assert {call.split()[1] for call in calls} == set(ADDRESSES)
    assert set(re.findall(r"Local node IP.*?(\d+\.\d+\.\d+\.\d+)", log)) == set(ADDRESSES.values()), log
    print(f"passed: {n_before} of {N_FILES} inputs before the time limit, and the rest after it")


def main():
    with tempfile.TemporaryDirectory() as name, Network() as first, Network() as second:
        try:
            drill(Path(name), {"n1": first, "n2": second})
        except AssertionError:
            for log in (*Path(name).glob("*.log"), *Path(name).glob("*.out")):
                print(f"{log.name}:\n{log.read_text()[-3000:]}")
            raise


if __name__ == "__main__":
    main()
