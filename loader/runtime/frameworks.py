"""Noticing a training framework that iterates over a stream in a way that would lose records.

Neither Accelerate nor Lightning tells a dataset what it does with it, so the call stack must.
"""

import sys
import traceback
from typing import Any

_LIGHTNING = ("lightning.pytorch.loops.fetchers", "pytorch_lightning.loops.fetchers")
LIGHTNING_READS_AHEAD = (
    "Lightning reads a batch ahead and saves only rank 0's state, so a resume loses records; "
    "pass loader.integrations.lightning.DataModule(stream) to fit, as its datamodule"
)
ACCELERATE_READS_AHEAD = (
    "Accelerate reads ahead, so this state is past the batches that were trained on and a resume "
    "loses records; iterate over stream.batch(n).to_dataloader(), and save its state_dict()"
)


def _callers(*modules: str) -> list[Any]:
    """Return the objects whose methods, from these modules, have led to this call."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [f.f_locals.get("self") for f in frames if f.f_globals.get("__name__") in modules]


def is_in_lightning() -> bool:
    return bool(_callers(*_LIGHTNING))


def prepared_loader() -> Any:
    """Return the DataLoader from `Accelerator.prepare` that is calling us, if one is."""
    callers = _callers("accelerate.data_loader")
    return next((each for each in callers if hasattr(each, "use_stateful_dataloader")), None)


def accelerate_processes() -> int:
    """Count Accelerate's processes without importing it. There are 0 if it is not set up."""
    module = sys.modules.get("accelerate.state")
    return int(module.PartialState._shared_state.get("num_processes", 0)) if module else 0


def check_prepared(loader: Any, ranks: int, is_deterministic: bool) -> None:
    """Refuse a stream that differs among the processes, since Accelerate divides it as one."""
    each_reads_all = type(loader).__name__ != "DataLoaderDispatcher"
    if accelerate_processes() > 1 and (ranks > 1 or (each_reads_all and not is_deterministic)):
        found = "is distributed already" if ranks > 1 else "has another order in each of them"
        raise ValueError(
            f"Accelerate divides a DataLoader among its processes, and this stream {found}, so "
            "records would be lost. Write stream.batch(n).to_dataloader(), which prepare() leaves "
            "whole; for transformers.Trainer, use loader.integrations.transformers.TrainerMixin"
        )
