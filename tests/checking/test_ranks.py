TORCHRUN = "torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
SETUP = """
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
model = nn.parallel.DistributedDataParallel(model)
torch.manual_seed(rank)
"""
SAVE = """
if rank == 0:
    torch.save(state, path)
torch.distributed.barrier()
"""


def test_a_fault_on_one_rank_is_named_with_its_rank(project):
    project.script(setup=SETUP, save=SAVE, steps=7, finish="torch.distributed.destroy_process_group()")
    project.environment["GLOO_SOCKET_IFNAME"] = "lo"
    outcome = project.check(command=f"{TORCHRUN} train.py {{dir}}")
    assert [(cause["kind"], cause["ranks"]) for cause in outcome.confirmed] == [("rng.torch", [1])]
    streams = {
        check["rank"]: check["status"] for check in outcome.result["checks"] if check["name"] == "restored-rng-torch"
    }
    assert streams == {0: "passed", 1: "failed"}
