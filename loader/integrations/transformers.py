"""Streams in `transformers.Trainer`, with an exact resume."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from unittest.mock import patch

from loader.api.stream import Stream
from loader.errors import StateError
from loader.integrations.dataloader.epochs import Batches, Bookmark, DataLoader
from loader.plan.stage import has_workers
from loader.util import extras
from loader.util.atomic import appearing_whole

_utils = extras.imported("transformers.trainer_utils")
_evaluation = extras.imported("loader.integrations.evaluation")
_Trainer: Any = Any if TYPE_CHECKING else object

STATE_FILE = "shardloader.json"


class TrainerMixin(_Trainer):  # type: ignore[misc]
    """Lets `transformers.Trainer` take streams of single examples, and resume them exactly.

    Write `class MyTrainer(TrainerMixin, transformers.Trainer)`, and set `max_steps`. Each
    checkpoint then holds the stream's state. Other data sets are left to the Trainer.

    Attributes:
        dataloader_options: Options of `Stream.to_dataloader` for training, by default none. Set it
            in your class. The Trainer chooses the `device`.
        batches: The loader of the training batches, or None until the Trainer has asked for it.

    Raises:
        TypeError: The mixin comes after `Trainer` among the base classes.
    """

    dataloader_options: ClassVar[dict[str, Any]] = {}
    batches: DataLoader | None = None
    _checkpoint: str | None = None
    _before_update: tuple[int, Bookmark] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        earlier = cls.__mro__[: cls.__mro__.index(TrainerMixin)]
        if any(base.__module__ == "transformers.trainer" for base in earlier):
            raise TypeError("put the mixin first: class T(TrainerMixin, transformers.Trainer)")

    def _batched(self, examples: Stream, size: int, workers: int, drop_last: bool) -> Stream:
        # Ranks that split a model read the same data, and so do those that each train their own.
        width = self.get_tp_size() * self.get_cp_size()
        if (width > 1 or self.args.world_size == 1) and not examples._runs.placement:
            rank, ranks = self.args.process_index // width, self.args.world_size // width
            examples = examples.distribute(rank, ranks)
        batches = examples.batch(size, drop_last=drop_last, collate=list)
        return batches.parallel(workers) if workers and not has_workers(batches._plan) else batches

    def _collator(self, description: str) -> Callable[[list[Any]], Any]:
        """Return a collator for this process, since a worker would have to import transformers."""
        collate = self._get_collator_with_removed_columns(self.data_collator, description)
        return lambda examples: self._prepare_input(collate(examples))

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Stream):
            return super().get_train_dataloader()
        args, collate = self.args, self._collator("Training")
        stream = self._batched(
            self.train_dataset,
            self._train_batch_size,
            args.dataloader_num_workers,
            args.dataloader_drop_last,
        )
        options = {**self.dataloader_options, "device": args.device}
        self.batches, self._before_update = stream.to_dataloader(**options), None
        self.batches._prepare = lambda examples: partial(collate, examples)
        if self._checkpoint:
            _load(self.batches, Path(self._checkpoint, STATE_FILE))
        return _Epochs(self.batches)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Train as the Trainer does. After a resume, the stream goes on at its next example.

        Args:
            resume_from_checkpoint: A checkpoint's folder, or True for the latest in `output_dir`.
                None starts afresh.
            *args: Further arguments of `Trainer.train`.
            **kwargs: Further keyword arguments of `Trainer.train`.

        Raises:
            StateError: The checkpoint's state does not fit the stream.
        """
        if not isinstance(self.train_dataset, Stream):
            return super().train(resume_from_checkpoint, *args, **kwargs)
        self._checkpoint = resume_from_checkpoint
        if resume_from_checkpoint is True:
            self._checkpoint = _utils.get_last_checkpoint(self.args.output_dir)
        # The Trainer must not replay batches: the state has taken the stream past them.
        with patch.object(self.args, "ignore_data_skip", True):
            return super().train(self._checkpoint or resume_from_checkpoint, *args, **kwargs)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        if self.batches:
            self._before_update = self.state.global_step, self.batches._now()
        return super().get_batch_samples(*args, **kwargs)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        is_scheduled = self.control.should_save
        if batches := self.batches:
            # A checkpoint on a signal may come between drawing the batches and the update.
            step, before = self._before_update or (None, batches._now())
            place = before if step == self.state.global_step else batches._now()
            state = batches._state_at(place, is_emergency=not is_scheduled)
            if self.args.should_save:
                name = f"{_utils.PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
                folder = Path(self._get_output_dir(trial=trial), name)
                folder.mkdir(parents=True, exist_ok=True)
                with appearing_whole(folder / STATE_FILE) as file:
                    file.write(json.dumps(state.to_dict()).encode())
        # Adding up the ranks' FLOPs would hang a rank that saves alone.
        may_be_alone = batches and not is_scheduled
        with patch.object(self, "store_flos", lambda: None) if may_be_alone else nullcontext():
            super()._save_checkpoint(model, trial)

    def _scored(self, examples: Stream, workers: int) -> Any:
        stream = self._batched(examples, self.args.eval_batch_size, workers, drop_last=False)
        batches = stream.to_dataloader(uneven="pad", device=self.args.device)
        collate = self._collator("Evaluation")
        batches._prepare = lambda examples: lambda: (len(examples), collate(examples))
        return _evaluation.Evaluation(batches, self.accelerator, self.args.eval_batch_size)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        examples = self.eval_dataset if eval_dataset is None else eval_dataset
        examples = self.eval_dataset[examples] if isinstance(examples, str) else examples
        if not isinstance(examples, Stream):
            return super().get_eval_dataloader(eval_dataset)
        return self._scored(examples, self.args.dataloader_num_workers)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Stream):
            return super().get_test_dataloader(test_dataset)
        # Ranks share a `take` record by record, so the predictions can be put back in order.
        is_ordered = test_dataset._plan.is_deterministic()
        return self._scored(test_dataset.take(sys.maxsize) if is_ordered else test_dataset, 0)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, _evaluation.Evaluation):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        # Averaged over the ranks, the tokens of a padding batch would count in the others' loss.
        with (
            patch.object(self, "gather_function", dataloader.gather),
            patch.object(self.args, "average_tokens_across_devices", False),
        ):
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        return output._replace(num_samples=dataloader.examples)


class _Epochs:
    """A loader without `set_epoch`, since the Trainer counts from 0 again after a resume."""

    def __init__(self, batches: DataLoader) -> None:
        self._batches = batches

    def _epoch(self) -> Any:
        is_resumed, is_empty = bool(self._batches._upcoming().step), True
        for batch in self._batches:
            is_empty = False
            yield batch
        if is_resumed and is_empty:  # the Trainer would take that for the end of the data
            yield from self._batches

    def __iter__(self) -> Iterator[Any]:
        return Batches(self._epoch())


def _load(batches: DataLoader, path: Path) -> None:
    if not path.exists():
        message = f"{path.parent} has no {STATE_FILE}, so the stream starts from its beginning"
        warnings.warn(message, stacklevel=1)
        return
    try:
        batches.load_state_dict(json.loads(path.read_bytes()))
    except StateError as error:
        error.add_note(f"to go on with the data from its beginning, remove {path}")
        raise
