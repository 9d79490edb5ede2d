"""Two hosts on one machine: each has its own network and process ids, and a daemon that starts jobs there."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2")

DAEMON = """
import json, os, socket, subprocess, sys, threading

def serve(client):
    words = json.loads(client.makefile().readline())
    status = subprocess.run(words, stdout=client, stderr=client).returncode
    client.sendall(f"\\nstatus {status}".encode())
    client.shutdown(socket.SHUT_RDWR)

listener = socket.socket(socket.AF_UNIX)
listener.bind(sys.argv[1])
listener.listen()
print(flush=True)
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()
"""
# Like ssh, it takes no environment along. Like srun, it ends as soon as one node fails.
LAUNCHER = """
import json, os, socket, sys, threading

def run(node):
    words = [os.environ["SAMERUN_ENTER"], "torchrun", "--nnodes=2", f"--node-rank={node}", "--master-addr=10.0.0.1"]
    host = socket.socket(socket.AF_UNIX)
    host.connect(f"{os.environ['TEST_HOSTS']}/{node}")
    host.sendall(json.dumps(words + sys.argv[1:]).encode() + b"\\n")
    for line in host.makefile():
        print(line, end="")
    if line != "status 0":
        os._exit(1)

for node in (0, 1):
    threading.Thread(target=run, args=[node]).start()
"""
SETUP = """
keys, rank, ranks = next(torch.distributed.rendezvous("env://"))
keys = torch.distributed.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], keys)  # Else gloo finds old addresses.
torch.distributed.init_process_group("gloo", store=keys, rank=rank, world_size=ranks)
torch.manual_seed(rank)
"""
AVERAGE = "for parameter in model.parameters(): torch.distributed.all_reduce(parameter.data); parameter.data /= 2"
FINISH = "torch.distributed.destroy_process_group()"


@pytest.fixture
def hosts(project):
    names = [f"samerun-test-{os.getpid()}-{node}" for node in (0, 1)]
    project.write("launch.py", LAUNCHER)
    project.environment |= {"TEST_HOSTS": str(project.temporary), "GLOO_SOCKET_IFNAME": "wire"}
    environment = {name: value for name, value in project.environment.items() if name != "TEST_PROJECT"}
    daemons = []

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True)

    try:
        for name in names:
            ip(f"netns add {name}")
        ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        for node, name in enumerate(names):
            for words in (f"address add 10.0.0.{node + 1}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {name} {words}")
            inside = ["ip", "netns", "exec", name, "unshare", "--pid", "--kill-child", "--mount-proc"]
            words = [*inside, sys.executable, "-c", DAEMON, f"{project.temporary}/{node}"]
            daemons.append(subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
            daemons[-1].stdout.readline()
        yield
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.communicate()
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def test_a_fault_on_one_host_alone_is_named_with_its_rank(project, hosts):
    save = "if rank == 0: torch.save(state, path)\ntorch.distributed.barrier()"
    project.script(setup=SETUP, after=AVERAGE, save=save, steps=7, finish=FINISH)
    outcome = project.check("--no-diagnose", command="python launch.py train.py {dir}")
    assert outcome.result["first_difference"].endswith("on rank 1")
    assert outcome.check("real-kill") == {"passed"}


def test_the_store_survives_the_loss_of_a_rank_or_a_host_and_a_kill_in_any_host_s_write(project, hosts):
    store = "import samerun\nstore = samerun.Store(out)\nstart = store.restore({'model': model}) or 0"
    save = "store.save(step + 1, {'model': model})"
    project.script(setup=SETUP + store, resuming="False", after=AVERAGE, save=save, steps=10, finish=FINISH)
    names = ("preempt/rank", "preempt/node", "preempt/in-save", "kill-in-save/8.3")
    cases = [word for name in names for word in ("--case", name)]
    outcome = project.drill(*cases, command="python launch.py --max-restarts=1 train.py {dir}")
    assert outcome.status == 0
    drills = {drill["case"]: drill for drill in outcome.result["drills"]}
    assert drills.keys() == {*names, "kill-in-save/8.3-real"}
    assert "its launcher restarted" in drills["preempt/rank"]["oracle"]
    assert outcome.result["notes"] == []  # No file changed without a call having been seen.
