# A small training run that goes on from rank 0's checkpoint, and prints its weights.
# With a file name, it waits at step 10 of its first attempt until that file is there.
import os, sys, time
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = torch.nn.Linear(8, 1)
first = 0
if os.path.exists("checkpoint"):
    first, weights = torch.load("checkpoint")
    model.load_state_dict(weights)
shared = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(shared.parameters(), lr=0.05)
for step in range(first, 20):
    if step == 10 and len(sys.argv) > 1 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        print("waiting")
        while not os.path.exists(sys.argv[1]):
            time.sleep(0.05)
    data = torch.randn(16, 8, generator=torch.Generator().manual_seed(100 * step + rank))
    optimizer.zero_grad()
    (shared(data) - data.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
    if rank == 0 and step % 4 == 3:
        torch.save((step + 1, model.state_dict()), "checkpoint.new")
        os.rename("checkpoint.new", "checkpoint")
if rank == 0:
    print("from step", first, "weights", model.weight.tolist())
dist.destroy_process_group()
