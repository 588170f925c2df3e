"""Lists the known causes of a crash, each with the text that shows it and with advice."""

from typing import NamedTuple


class Cause(NamedTuple):
    sign: str
    """A regular expression that is searched for in the error's messages."""
    event: str
    advice: str
    frame: str = ""
    """A regular expression that the traceback has to match as well."""


_OUT_OF_GPU_MEMORY = (
    r"(CUDA|HIP|XPU|NPU|MPS backend)( error:)? out of memory|OutOfMemoryError|CUBLAS_STATUS_ALLOC_FAILED"
)
_OUT_OF_HOST_MEMORY = r"oom[-_]kill|Out Of Memory|MemoryError|[Cc]an(no|.)t allocate memory|bad_alloc|TERM_MEMLIMIT"
_IN_EVALUATION = r"in (evaluation_loop|prediction_step|prediction_loop|evaluate|predict)\b"
_SMALLER_EVALUATION = (
    "Lower per_device_eval_batch_size, set eval_accumulation_steps, or shrink the logits with "
    "preprocess_logits_for_metrics."
)

BY_THE_SCHEDULER = (
    Cause(
        r"DUE TO TIME LIMIT|TERM_RUNLIMIT|PBS: job killed: walltime",
        "the job reached its time limit",
        "Ask for more time, or save often and resume in a new job.",
    ),
    Cause(
        r"DUE TO (PREEMPTION|NODE FAILURE|JOB REQUEUE)", "the scheduler took the job's node away", "Submit it again."
    ),
)
# The first that matches counts. For example, a process that runs out of memory makes its peers time out.
CAUSES = (
    *BY_THE_SCHEDULER,
    Cause(_OUT_OF_GPU_MEMORY, "the GPU ran out of memory in an evaluation", _SMALLER_EVALUATION, _IN_EVALUATION),
    Cause(
        _OUT_OF_GPU_MEMORY,
        "the GPU ran out of memory",
        "Try a smaller batch with more gradient accumulation, gradient checkpointing, or shorter sequences.",
    ),
    Cause(
        r"</torch_\d|/dev/shm|[Ss]hared memory( \(shm\)| limit|\.)|insufficient shared memory|allocate shared memory",
        "shared memory was full",
        "Make /dev/shm larger (in Docker, with --shm-size), or use fewer data loader workers.",
    ),
    Cause(_OUT_OF_HOST_MEMORY, "the host ran out of memory in an evaluation", _SMALLER_EVALUATION, _IN_EVALUATION),
    Cause(
        _OUT_OF_HOST_MEMORY,
        "the host ran out of memory",
        "Ask for more memory, use fewer data loader workers, or set eval_accumulation_steps.",
    ),
    Cause(
        r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing",
        "the disk was full",
        "Free some space and set save_total_limit. The newest checkpoint may be cut off.",
    ),
    Cause(
        r"device-side assert",
        "a device-side assert failed",
        "A label or token id out of range is the usual cause. Run that batch on the CPU to see which.",
    ),
    Cause(
        r"loss scale already at minimum|Minimum loss scale reached",
        "the fp16 loss scale reached its minimum",
        "Try bf16 or a lower learning rate.",
    ),
    Cause(
        r"Watchdog caught collective operation timeout|NCCL.{0,200}(timeout|timed out)",
        "an NCCL operation timed out",
        "One process likely hung or died, so look at the other ranks' logs. Raise ddp_timeout if it was only slow.",
    ),
)
BY_A_SIGNAL = (
    Cause(
        r"SIGKILL|killed by signal: Killed",
        "the process was killed",
        "A host that ran out of memory is the likely cause, so look at the system's log.",
    ),
    Cause(
        r"SIGHUP",
        "the terminal was closed",
        "Start it under tmux, screen or setsid. nohup does not protect the workers of torchrun.",
    ),
    Cause(r"SIGTERM", "the process was terminated", "A scheduler, a shutdown or another user asked it to stop."),
    Cause(
        r"SIGSEGV|killed by signal: Segmentation fault",
        "the process had a segmentation fault",
        "A native library crashed. Set PYTHONFAULTHANDLER=1 to see where.",
    ),
)
UNKNOWN = Cause("", "training raised an error", "The log has the full text, and `reportgen diagnose` quotes it.")
