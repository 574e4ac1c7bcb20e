"""The input of a gather is overwritten, and the program has not asked whether the gather is done."""

import torch
import torch.distributed as dist

dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
shard, whole = torch.ones(64, device="cuda"), torch.empty(64, device="cuda")
work = dist.all_gather_into_tensor(whole, shard, async_op=True)
while False:  # mend: while not work.is_completed():
    pass
shard.zero_()  # bug: stream-race
dist.destroy_process_group()
