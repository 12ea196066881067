"""Fine-tune a tiny causal model on packed conversations, under transformers' Trainer.

    python examples/finetune.py out

It trains on made-up conversations, and goes on from the last checkpoint in its folder. For your
own, give --data files whose records have "messages", each with a "role" and a "content". It needs
the `transformers` extra, and tokenizers 0.23.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from transformers.trainer_utils import get_last_checkpoint

import loader
import prepare
from loader.integrations.transformers import TrainerMixin

LENGTH, IGNORED = 128, -100
PAD, END = "<|pad|>", "<|end|>"
ROLES = {"system": "<|system|>", "user": "<|user|>", "assistant": "<|assistant|>"}


class Trainer(TrainerMixin, transformers.Trainer):
    pass


def packed(conversations: loader.Stream, tokenizer: Tokenizer) -> loader.Stream:
    def encode(conversation: dict[str, Any]) -> dict[str, list[int]]:
        input_ids, labels = [], []
        for message in conversation["messages"]:
            role, *ids = tokenizer.encode(ROLES[message["role"]] + message["content"] + END).ids
            input_ids += [role, *ids]
            # A role has no label, so no conversation is predicted from the end of the one before.
            labels += [IGNORED, *(ids if message["role"] == "assistant" else [IGNORED] * len(ids))]
        # `pack` would put the rest of a longer one in another row, without its prompt.
        return {"input_ids": input_ids[:LENGTH], "labels": labels[:LENGTH]}

    # `pack` adds position_ids, which start at 0 with each conversation. By them transformers keeps
    # attention within each, as long as the model gets no attention_mask and uses no cache.
    pad = {"input_ids": tokenizer.token_to_id(PAD), "labels": IGNORED}
    return conversations.map(encode).pack(LENGTH, ["input_ids", "labels"], pad=pad, split=False)


def first_prompt(conversation: dict[str, Any]) -> str:
    return str(next(each["content"] for each in conversation["messages"] if each["role"] == "user"))


def tiny_model(vocabulary: int) -> Any:
    """Stand in for `AutoModelForCausalLM.from_pretrained`, so that nothing is downloaded."""
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        "llama", vocab_size=vocabulary, num_hidden_layers=2, **sizes
    )
    return transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]


def main(arguments: list[str]) -> Trainer:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the tokenizer and the checkpoints")
    parser.add_argument("--data", help="a folder, a pattern or a URL")
    parser.add_argument("--steps", type=int, default=200, help="the step at which to stop")
    args = parser.parse_args(arguments)
    options = transformers.TrainingArguments(
        str(args.out),
        max_steps=args.steps,
        learning_rate=1e-2,
        eval_on_start=True,
        eval_strategy="steps",
        logging_steps=50,
        save_steps=50,
        use_cache=False,
        use_cpu=not torch.cuda.is_available(),  # Or ranks on CPUs would not share their gradients.
        report_to="none",
    )
    data, vocabulary = args.data or args.out / "data", args.out / "tokenizer.json"
    with options.main_process_first():
        if not vocabulary.exists():
            if not args.data:
                prepare.write_conversations(data)
            sample = loader.read(data).take(1000).distribute(rank=0, world_size=1)
            texts = (message["content"] for row in sample for message in row["messages"])
            prepare.write_tokenizer(texts, [PAD, END, *ROLES.values()], vocabulary)
    tokenizer = Tokenizer.from_file(str(vocabulary))

    # Conversations that begin alike fall on the same side, so no held-out one is trained on.
    train, held_out = loader.read(data).split([0.95, 0.05], key=first_prompt)
    transformers.set_seed(0)
    trainer = Trainer(
        tiny_model(tokenizer.get_vocab_size()),
        options,
        train_dataset=packed(train.shuffle(), tokenizer),
        eval_dataset=packed(held_out, tokenizer),
    )
    last = get_last_checkpoint(args.out)  # type: ignore[no-untyped-call]
    trainer.train(resume_from_checkpoint=last)
    return trainer


if __name__ == "__main__":
    main(sys.argv[1:])
