#!/usr/bin/env python3
"""Times PyTorch's training step on a reference workload and prints one JSON line.

    torch_bench.py lenet --mode tuned
    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 torch_bench.py lenet --threads 1

Modes: `eager` is PyTorch as tutorials write it; `tuned` adds channels-last, the fused optimizer
and an allocator that keeps freed pages; `compiled` adds torch.compile to that, on a GPU with CUDA
graphs. The baseline for speed is the fastest of the three; the baseline for memory is the smallest.
Under torchrun the workload's batch is the global batch, split over the ranks.
"""

import argparse
import ctypes
import json
import os
import shutil
import statistics
import sys
import time

import torch
import torch.distributed as dist
from workloads import WORKLOADS

HALF = {"fp32": None, "tf32": None, "fp16": torch.float16, "bf16": torch.bfloat16}

# A GPU is left to run ahead of the host, so its steps are timed in bursts, as `triga bench` does.
USUAL_BURSTS, LONGEST_BURST = 10, 100


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--mode", choices=["eager", "tuned", "compiled"], default="tuned")
    parser.add_argument("--precision", choices=HALF, default="fp32")
    parser.add_argument("--device", default="cpu", help="cpu, cuda:N, or under torchrun cuda")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--threads", type=int)
    parser.add_argument(
        "--seconds", type=float, default=5, help="time at least this long, and 3 steps"
    )
    parser.add_argument(
        "--wait", action="store_true", help="use the device only once standard input has ended"
    )
    return parser.parse_args()


def peak_rss_mib() -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) // 1024


def keep_freed_pages() -> None:
    """Stops glibc from unmapping large blocks, which PyTorch would fault in again every step."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, 2**31 - 1)


def set_up_gpu(args: argparse.Namespace) -> None:
    torch.cuda.set_device(torch.device(args.device).index or int(os.environ.get("LOCAL_RANK", "0")))
    torch.backends.cudnn.benchmark = True
    tf32 = args.precision == "tf32"  # fp32 means fp32, as it does in triga
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32


def compile_model(model: torch.nn.Module, on_gpu: bool) -> torch.nn.Module:
    from torch._inductor import config

    # Precompiled headers only shorten compilation, and need a program that a bare machine lacks.
    if shutil.which("openssl") is None:
        config.cpp_cache_precompile_headers = False
    # The cache may have been filled while the GPU was busy, so kernels are tuned afresh.
    config.autotune_local_cache = not on_gpu
    return torch.compile(model, mode="reduce-overhead" if on_gpu else None)


def main() -> None:
    args = parse()
    if args.mode != "eager":
        keep_freed_pages()
    work = WORKLOADS[args.workload]
    world = int(os.environ.get("WORLD_SIZE", "1"))
    kind = torch.device(args.device).type
    on_gpu = kind == "cuda"
    if args.threads:
        torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    model = work.model().train()
    if args.wait:
        sys.stdin.read()
    if on_gpu:
        set_up_gpu(args)

    batch_size = args.batch_size or work.batch_size
    model = model.to(args.device)
    x, y = (t.to(args.device) for t in work.batch(batch_size // world))
    if args.mode != "eager" and x.dim() == 4:
        model, x = (
            model.to(memory_format=torch.channels_last),
            x.to(memory_format=torch.channels_last),
        )
    optimizer = work.optimizer(
        model.parameters(), **({} if args.mode == "eager" else {"fused": True})
    )
    if world > 1:
        dist.init_process_group("nccl" if on_gpu else "gloo")
        model = torch.nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=args.mode != "eager"
        )
    if args.mode == "compiled":
        model = compile_model(model, on_gpu)
    scaler = torch.amp.GradScaler(kind, enabled=args.precision == "fp16")
    half = HALF[args.precision]

    def time_burst(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            if on_gpu and args.mode == "compiled":
                torch.compiler.cudagraph_mark_step_begin()
            with torch.autocast(kind, half, enabled=half is not None):
                loss = work.loss(model(x), y)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        if on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    warm = torch.tensor([time_burst(1) for _ in range(3)][-1], device=args.device)
    if world > 1:
        dist.all_reduce(warm, dist.ReduceOp.MAX)  # every rank must take the same number of steps
    steps = int(args.seconds / warm.item())
    burst = max(1, min(steps // USUAL_BURSTS, LONGEST_BURST)) if on_gpu else 1
    median = statistics.median(time_burst(burst) for _ in range(max(3, steps // burst)))

    if int(os.environ.get("RANK", "0")) == 0:
        result = {
            "workload": args.workload,
            "torch": torch.__version__,
            "mode": args.mode,
            "precision": args.precision,
            "ranks": world,
            "batch_size": batch_size,
            "step_ms": round(median * 1e3, 3),
            "samples_per_s": round(batch_size / median, 1),
            "peak_rss_mib": peak_rss_mib(),
        }
        if on_gpu:
            result["peak_device_mib"] = torch.cuda.max_memory_allocated() >> 20
        print(json.dumps(result))
    if world > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
