"""Pretrain a tiny model on a mix of sources. Kill it, and go on with other ranks and weights.

    torchrun --nproc-per-node 2 examples/pretrain.py out
    torchrun --nproc-per-node 3 examples/pretrain.py out --steps 400 --weights code=3 maths=0
    python examples/pretrain.py out --steps 500

It trains on the CPU, on made-up text. For your own, give --data a folder that has a folder for
each source, whose records have a "text" field. It needs torch, and tokenizers 0.23.
"""

import argparse
import gc
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from tokenizers import Tokenizer
from torch import nn

import loader
import prepare

# A step takes one batch from each partition, so it is the same on 1, 2, 3, 4, 6 or 12 ranks.
PARTITIONS, BATCH_SIZE, LENGTH, WIDTH = 12, 2, 64, 32
END = "<|end|>"


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, vocabulary)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        """Return the loss of predicting each next token."""
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        hidden = self.layer(self.tokens(input_ids) + self.positions.weight, mask, is_causal=True)
        logits = self.head(hidden[:, :-1])
        return nn.functional.cross_entropy(logits.flatten(0, 1), input_ids[:, 1:].flatten())


def sources(data: Path) -> dict[str, loader.Stream]:
    return {each.name: loader.read(each) for each in sorted(data.iterdir()) if each.is_dir()}


def rows(data: Path, tokenizer: Tokenizer, weights: dict[str, float]) -> loader.Stream:
    def tokenize(batch: dict[str, list[str]]) -> dict[str, Any]:
        encodings = tokenizer.encode_batch_fast([text + END for text in batch["text"]])
        return {"input_ids": [encoding.ids for encoding in encodings]}

    # Each source is packed before the mix, so the weights are shares of tokens, not of documents.
    packed = {
        name: documents.shuffle()
        .map(tokenize, batched=True, batch_size=100)
        .repeat()
        .pack(LENGTH, "input_ids")
        for name, documents in sources(data).items()
    }
    return loader.mix(packed, dict.fromkeys(packed, 1.0) | weights)


def save(checkpoint: dict[str, Any], path: Path) -> None:
    """Replace the last checkpoint only with a whole one, whenever the job is killed."""
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        torch.save(checkpoint, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def train(args: argparse.Namespace) -> None:
    is_first, ranks = dist.get_rank() == 0, dist.get_world_size()
    if PARTITIONS % ranks:
        sys.exit(f"The count of ranks must divide {PARTITIONS}.")
    accumulation = PARTITIONS // ranks
    data = args.data or args.out / "data"
    checkpoint, vocabulary = args.out / "checkpoint.pt", args.out / "tokenizer.json"
    if is_first and not checkpoint.exists():
        if not args.data:
            prepare.write_documents(data)
        sample = loader.concat([source.take(1000) for source in sources(data).values()])
        texts = (row["text"] for row in sample.distribute(rank=0, world_size=1))
        prepare.write_tokenizer(texts, [END], vocabulary)
    dist.barrier()

    tokenizer = Tokenizer.from_file(str(vocabulary))
    stream = rows(data, tokenizer, dict(args.weights)).batch(BATCH_SIZE)
    batches = stream.to_dataloader(partitions=PARTITIONS)
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model(tokenizer.get_vocab_size()))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parts, done = {"model": model, "optimizer": optimizer, "data": batches}, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        done = saved["step"]

    endless = iter(batches)
    for step in range(done + 1, args.steps + 1):
        mean = torch.zeros(())
        for left in reversed(range(accumulation)):
            with model.no_sync() if left else nullcontext():
                loss = model(next(endless)["input_ids"]) / accumulation
                loss.backward()
            mean += loss.detach() / ranks
        optimizer.step()
        optimizer.zero_grad()
        if step % args.save_steps == 0 or step == args.steps:
            # Every rank must ask for the loader's state, and all get the same one.
            states = {name: part.state_dict() for name, part in parts.items()}
            dist.all_reduce(mean)
            if is_first:
                save({**states, "step": step}, checkpoint)
                print(f"step {step}: loss {mean:.3f}", flush=True)


def weight(text: str) -> tuple[str, float]:
    name, number = text.split("=")
    return name, float(number)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the tokenizer and the checkpoint")
    parser.add_argument("--data", type=Path)
    parser.add_argument(
        "--weights", type=weight, nargs="+", default=[], help="NAME=NUMBER; the others have 1"
    )
    parser.add_argument("--steps", type=int, default=200, help="the step at which to stop")
    parser.add_argument("--save-steps", type=int, default=20)
    args = parser.parse_args(arguments)
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    train(args)
    gc.collect()  # While the model holds the group, its threads live on and can abort the exit.
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1:])
