"""A sum is read while NCCL's stream may still be writing it."""

import torch
import torch.distributed as dist

dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
total = torch.ones(64, device="cuda")
work = dist.all_reduce(total, async_op=True)
# mend: work.wait()
print(total.sum())  # bug: stream-race
dist.destroy_process_group()
